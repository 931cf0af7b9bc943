#pragma once

#include <cstdint>
#include <vector>

#include "graph/op.h"
#include "graph/taps.h"

// The op that pads, shifts, mirrors or resizes images.
namespace doppio::ops {

// (x) -> y, with four axes. Rows and columns are mapped independently.
struct Resample {
  static const OpType kType;
  enum class Kind : uint8_t {
    // The image keeps its scale. These say what lies beyond it.
    kConstant,
    kReflect,  // Its mirror image, without repeating the edge.
    kEdge,
    // The image is stretched over the result, by PyTorch's rules.
    kNearest,
    kLinear,
    kLinearAlignedCorners,
  };
  struct Axis {
    int64_t from = 1;  // The extents of the image and of the result.
    int64_t to = 1;
    int64_t offset = 0;     // Where an image that keeps its scale starts in the result.
    float scale = 0;        // By how much an image is stretched. 0 stands for to / from.
    bool reversed = false;  // The result is flipped afterwards.
  };
  Kind kind = Kind::kConstant;
  Axis rows;
  Axis columns;
  float constant = 0;       // The value of a pixel that has no taps.
  bool transposed = false;  // It maps the result's gradient to the image's.
};

// Owns the Taps of one axis of a Resample.
struct TapTable {
  // Requires: with kReflect, the result reaches less than the image's extent beyond it.
  TapTable(const Resample& op, const Resample::Axis& axis);

  Taps view() const { return {starts.data(), sources.data(), weights.data()}; }

  std::vector<int32_t> starts;
  std::vector<int32_t> sources;
  std::vector<float> weights;
};

}  // namespace doppio::ops
