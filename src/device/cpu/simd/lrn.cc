// With s = k + alpha * window(x^2):   y = x s^-beta
//   dx = dy s^-beta - 2 alpha beta x window(dy x s^(-beta-1))
// The gradient computes s again, which costs less than storing it and reading it back.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

constexpr float kUsualBeta = 0.75F;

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
  Vec sum = -Vec{};  // Adding to -0 changes nothing, so the compiler may drop the addition.
  for (int64_t i = 0; i < block.window_rows; ++i, corner += block.pitch) {
    Vec row = lanes.Load(corner);
    for (int64_t j = 1; j < block.window_columns; ++j) {
      row += lanes.Load(corner + j * block.column_step);
    }
    sum += row;
  }
  return sum;
}

// s^-beta, from s^-1/2.
DOPPIO_INLINE Vec Power(Vec inverse_root, float beta) {
  if (beta == kUsualBeta) return inverse_root * inverse_root * InverseSqrt(inverse_root);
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

DOPPIO_INLINE void ForwardBlock(const LrnBlock& block, const void* x, void* y) {
  StoreSquares(block, Elements(x));
  ForEachValue(block, [&](int64_t at, int64_t window, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec factor = Power(InverseRoot(block, window, lanes), block.beta);
    lanes.Store(Elements(y) + at, lanes.Load(Elements(x) + at) * factor);
  });
}

DOPPIO_INLINE void GradientBlock(const LrnBlock& block, const void* dy, const void* x,
                                 const Epilogue& epilogue, void* dx) {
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

// Calls run(block) with a copy. For the usual settings the compiler knows its window and beta, so
// it unrolls the sums and leaves out the general power.
template <typename Run>
DOPPIO_INLINE void WithKnownSettings(const LrnBlock& block, Run run) {
  const auto try_window = [&](int64_t rows, int64_t columns) DOPPIO_INLINE_LAMBDA {
    if (block.window_rows != rows || block.window_columns != columns || block.beta != kUsualBeta)
      return false;
    LrnBlock known = block;
    known.window_rows = rows;
    known.window_columns = columns;
    known.beta = kUsualBeta;
    run(known);
    return true;
  };
  if (!try_window(1, 5) && !try_window(3, 3)) run(LrnBlock(block));
}

void Forward(const LrnBlock& layout, const void* x, void* y) {
  WithKnownSettings(layout,
                    [&](const LrnBlock& block) DOPPIO_INLINE_LAMBDA { ForwardBlock(block, x, y); });
}

void Gradient(const LrnBlock& layout, const void* dy, const void* x, const Epilogue& how,
              void* dx) {
  const Epilogue epilogue = how;
  WithKnownSettings(layout, [&](const LrnBlock& block) DOPPIO_INLINE_LAMBDA {
    GradientBlock(block, dy, x, epilogue, dx);
  });
}

}  // namespace

const LrnKernels kLrn = {Forward, Gradient};

}  // namespace doppio::simd::DOPPIO_ISA
