// With s = k + alpha * window(x^2):   y = x s^-beta
//   dx = dy s^-beta - 2 alpha beta x window(dy x s^(-beta-1))
// The gradient computes s again, which costs less than storing it and reading it back.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// Calls body(offset in the values, offset of the window in the scratch, lanes).
template <typename Body>
DOPPIO_INLINE void ForEachValue(const LrnBlock& block, Body body) {
  for (int64_t row = 0; row < block.rows; ++row) {
    ForEachVector(block.row_size, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
      body(row * block.row_size + i, row * block.pitch + i, lanes);
    });
  }
}

template <typename Lanes>
DOPPIO_INLINE Vec WindowSum(const LrnBlock& block, const float* corner, Lanes lanes) {
  Vec sum{};
  for (int64_t i = 0; i < block.window_rows; ++i, corner += block.pitch) {
    for (int64_t j = 0; j < block.window_columns; ++j) {
      sum += lanes.Load(corner + j * block.column_step);
    }
  }
  return sum;
}

DOPPIO_INLINE Vec Power(Vec x, float exponent) {
  if (exponent == 0.75F) {  // Nearly every net's.
    const Vec root = Sqrt(x);
    return root * Sqrt(root);
  }
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_powf(x[i], exponent);
  return x;
}

DOPPIO_INLINE void StoreSquares(const LrnBlock& block, const float* x) {
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) {
    const Vec value = lanes.Load(x + at);
    lanes.Store(block.squares + block.origin + window, value * value);
  });
}

void Forward(const LrnBlock& layout, const float* x, float* y) {
  const LrnBlock block = layout;
  StoreSquares(block, x);
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) {
    const Vec s = block.k + block.alpha * WindowSum(block, block.squares + window, lanes);
    lanes.Store(y + at, lanes.Load(x + at) * Power(1 / s, block.beta));
  });
}

void Gradient(const LrnBlock& layout, const float* dy, const float* x, float* dx) {
  const LrnBlock block = layout;
  StoreSquares(block, x);
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) {
    const Vec inverse =
        1 / (block.k + block.alpha * WindowSum(block, block.squares + window, lanes));
    const Vec direct = lanes.Load(dy + at) * Power(inverse, block.beta);
    lanes.Store(dx + at, direct);
    lanes.Store(block.terms + block.origin + window, direct * lanes.Load(x + at) * inverse);
  });
  const float factor = 2 * block.alpha * block.beta;
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) {
    const Vec around = WindowSum(block, block.terms + window, lanes);
    lanes.Store(dx + at, lanes.Load(dx + at) - factor * lanes.Load(x + at) * around);
  });
}

}  // namespace

const LrnKernels kLrn = {Forward, Gradient};

}  // namespace doppio::simd::DOPPIO_ISA
