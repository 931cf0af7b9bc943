#pragma once

namespace doppio::ops {

// Where ConvolutionDataGrad, PoolGrad and LrnGrad take the fused inputs that finish a gradient
// while it is in registers: dx = dx + addend where gate > 0, else 0.
inline constexpr int kAddendInput = 2;
inline constexpr int kGateInput = 3;

}  // namespace doppio::ops
