#pragma once

#include <cstdint>
#include <optional>

#include "graph/op.h"
#include "graph/ops/activations.h"
#include "graph/ops/gradient_epilogue.h"
#include "graph/window.h"

// The three passes of a convolution over two spatial axes.
namespace doppio::ops {

// (x, weights, [bias], [addend], [mean], [variance], [scale], [shift]) -> y, [y before the
// activation]. The last five inputs and `epsilon` are those of a Normalize that is folded in.
// Folding comes after the backward pass has been made.
struct Convolution {
  static const OpType kType;
  enum Input { kX, kWeights, kBias, kAddend, kMean, kVariance, kScale, kShift };
  Window window;
  int64_t groups = 1;
  bool relu = false;  // Fused.
  float epsilon = 0;
  std::optional<Activation> activation{};  // Folded in, and never with a ReLU.
};

// (dy, weights, [addend], [gate]) -> dx. It is also a deconvolution's forward pass.
struct ConvolutionDataGrad {
  static const OpType kType;
  Window window;
  int64_t groups = 1;
  // Folded in. The gate is then where its slope is taken, as the second input of ActivationGrad.
  std::optional<Activation> activation{};
};

// (x, dy) -> dweights, [dbias]. The bias's gradient is fused.
struct ConvolutionWeightGrad {
  static const OpType kType;
  Window window;
  int64_t groups = 1;
};

}  // namespace doppio::ops
