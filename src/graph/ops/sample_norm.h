#pragma once

#include <cstdint>

#include "graph/op.h"

// The normalisation of each sample by its own statistics, as in LayerNorm and GroupNorm.
namespace doppio::ops {

// (x, [gain], [offset]) -> y. x has four axes. Each group of neighbouring channels of a sample gets
// mean 0 and variance 1, and then each channel its gain and offset, which come together.
struct SampleNorm {
  static const OpType kType;
  enum Input { kX, kGain, kOffset };
  float epsilon = 0;
  int64_t groups = 1;
  bool by_pixel = false;  // Each pixel has its own statistics. There is one group then.
};

// (dy, x, [gain]) -> [dx], [dgain], [doffset]. It finds the statistics again, so that nothing but
// images passes between the two ops, and both can run in slices.
struct SampleNormGrad {
  static const OpType kType;
  enum Input { kDy, kX, kGain };
  SampleNorm forward;
};

}  // namespace doppio::ops
