#pragma once

#include <cstdint>

#include "base/shape.h"

namespace doppio {

enum class DataType { kFloat, kByte, kInt32 };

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

  int64_t count() const { return shape.Count(); }
  int64_t bytes() const { return count() * (type == DataType::kByte ? 1 : 4); }

  // The loops with `axes` axes from `axis` on in the middle. This lets one kernel serve both
  // layouts. Requires: at most one axis, unless row-major.
  Extents Around(int axis, int axes = 1) const;

  // Whether both layouts are the same bytes.
  bool LayoutsCoincide() const { return shape[1] == 1 || shape.CountFrom(2) == 1; }

  bool operator==(const TensorSpec&) const = default;
};

}  // namespace doppio
