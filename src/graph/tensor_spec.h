#pragma once

#include <cstdint>

#include "base/shape.h"

namespace doppio {

enum class DataType { kFloat, kByte, kInt32, kBfloat16 };

constexpr int64_t BytesOf(DataType type) {
  return type == DataType::kByte ? 1 : type == DataType::kBfloat16 ? 2 : 4;
}

// How elements lie in memory. A Shape always lists its axes in Caffe's order.
enum class Layout {
  kRowMajor,
  kChannelsLast,  // Four axes N, C, H, W, stored as N, H, W, C.
};

// Memory seen as three nested loops.
struct Extents {
  int64_t outer = 1;
  int64_t middle = 1;
  int64_t inner = 1;
};

struct TensorSpec {
  Shape shape;
  DataType type = DataType::kFloat;
  Layout layout = Layout::kRowMajor;
  // If not 0, the tensor is some of the channels of channels-last images with this many channels.
  int64_t pitch = 0;

  int64_t count() const { return shape.Count(); }
  int64_t bytes() const { return count() * BytesOf(type); }
  // The number of elements from one pixel of channels-last images to the next.
  int64_t pixel_step() const { return pitch != 0 ? pitch : shape[1]; }

  // Returns the loops over the memory whose middle one runs over `axes` axes from `axis` on. This
  // lets one kernel serve both layouts. Requires: `axes` is at most 1, or the layout is row-major.
  Extents Around(int axis, int axes = 1) const;

  // Whether both layouts are the same bytes.
  bool LayoutsCoincide() const { return shape[1] == 1 || shape.CountFrom(2) == 1; }

  bool operator==(const TensorSpec&) const = default;
};

}  // namespace doppio
