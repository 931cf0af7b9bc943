#pragma once

#include "device/cpu/kernel.h"

namespace doppio::tuned {

// A window's way over images of shape x, which gives images of shape y.
inline simd::Sweep SweepOf(const Shape& x, const Shape& y, const Window& window) {
  return {x[2], x[3], x[1], y[2], y[3], window};
}

// The fused inputs of a gradient op.
inline simd::Epilogue GradientEpilogue(const Operands& m) {
  return {.addend = m.in(ops::kAddendInput), .gate = m.in(ops::kGateInput)};
}

// Null stays null.
inline const float* Advanced(const float* pointer, int64_t floats) {
  return pointer != nullptr ? pointer + floats : nullptr;
}

// The epilogue of the part of a result that starts at `offset`, with that `channel`.
inline simd::Epilogue Advanced(const simd::Epilogue& epilogue, int64_t offset, int64_t channel) {
  return {Advanced(epilogue.bias, channel), Advanced(epilogue.addend, offset),
          Advanced(epilogue.gate, offset), epilogue.relu};
}

// Whole cache lines for `floats`, and an odd number of them: rows that far apart spread over all
// sets of a cache, where a power of two would evict each other.
inline int64_t PaddedStep(int64_t floats) { return (CeilDiv(floats, 16) | 1) * 16; }

}  // namespace doppio::tuned
