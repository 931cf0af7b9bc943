#pragma once

#include <cstdint>

#include "base/shape.h"
#include "graph/window.h"

namespace doppio {

struct OperandSpecs;

// One of the three passes of a convolution, in the terms of the forward one. Shapes are N, C, H, W
// whatever the layout.
struct ConvolutionProblem {
  enum class Pass { kForward, kDataGradient, kWeightGradient };
  Pass pass = Pass::kForward;
  Shape x;
  Shape y;
  Window window;
  int64_t groups = 1;
  bool channels_last = true;  // If false, the images are row-major.
  bool accumulate = false;    // The data's gradient lies on top of its addend.
  // The forward pass's epilogue.
  bool bias = false;
  bool relu = false;
  bool bf16 = false;  // Whether the images are bfloat16 or floats.
};

// Requires: the op is one of graph/ops/convolution.h. `accumulate` is right only once the
// operands are placed.
ConvolutionProblem ConvolutionProblemOf(const OperandSpecs& specs);

}  // namespace doppio
