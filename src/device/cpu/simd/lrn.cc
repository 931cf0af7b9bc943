// With s = k + alpha * window(x^2):   y = x s^-beta
//   dx = dy s^-beta - 2 alpha beta x window(dy x s^(-beta-1))
// The gradient computes s again, which costs less than storing it and reading it back.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/table.h"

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

// s^-beta, from s^-1/2.
DOPPIO_INLINE Vec Power(Vec inverse_root, float beta) {
  // Nearly every net has this beta.
  if (beta == 0.75F) return inverse_root * inverse_root * InverseSqrt(inverse_root);
  for (int i = 0; i < kLanes; ++i) inverse_root[i] = __builtin_powf(inverse_root[i], 2 * beta);
  return inverse_root;
}

template <typename Lanes>
DOPPIO_INLINE Vec InverseRoot(const LrnBlock& block, int64_t window, Lanes lanes) {
  return InverseSqrt(block.k + block.alpha * WindowSum(block, block.squares + window, lanes));
}

DOPPIO_INLINE void StoreSquares(const LrnBlock& block, const Element* x) {
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec value = lanes.Load(x + at);
    lanes.Store(block.squares + block.origin + window, value * value);
  });
}

void Forward(const LrnBlock& layout, const void* x, void* y) {
  const LrnBlock block = layout;
  StoreSquares(block, Elements(x));
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec factor = Power(InverseRoot(block, window, lanes), block.beta);
    lanes.Store(Elements(y) + at, lanes.Load(Elements(x) + at) * factor);
  });
}

void Gradient(const LrnBlock& layout, const void* dy, const void* x, const Epilogue& how,
              void* dx) {
  const LrnBlock block = layout;
  const Epilogue epilogue = how;
  StoreSquares(block, Elements(x));
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec root = InverseRoot(block, window, lanes);
    const Vec direct = lanes.Load(Elements(dy) + at) * Power(root, block.beta);
    lanes.Store(block.direct + at, direct);
    lanes.Store(block.terms + block.origin + window,
                direct * lanes.Load(Elements(x) + at) * (root * root));
  });
  const float factor = 2 * block.alpha * block.beta;
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec around = WindowSum(block, block.terms + window, lanes);
    const Vec value =
        lanes.Load(block.direct + at) - factor * lanes.Load(Elements(x) + at) * around;
    lanes.Store(Elements(dx) + at, Finish(value, epilogue, 0, at, lanes));
  });
}

}  // namespace

const LrnKernels kLrn = {Forward, Gradient};

}  // namespace doppio::simd::DOPPIO_ISA
