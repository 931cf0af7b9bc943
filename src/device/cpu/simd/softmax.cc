// Softmax over planes of scores, a vector of neighbouring pixels at a time.

#include <numbers>

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// e^x = 2^n e^r, with |r| at most half of ln 2, where seven terms of the series reach a float's
// precision. Results that would be denormal are 0. Requires: x is not positive.
DOPPIO_INLINE Vec Exp(Vec x) {
  // Adding it rounds to a whole number, and leaves that number plus the exponent's bias in the
  // lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vec rounded = x * std::numbers::log2e_v<float> + kRounder;
  const Vec n = rounded - kRounder;
  // The first part of ln 2 is so short that its product is exact.
  constexpr float kFirstPart = 2839.0F / 4096;
  constexpr auto kRest = static_cast<float>(std::numbers::ln2 - kFirstPart);
  const Vec r = x - n * kFirstPart - n * kRest;
  Vec series = Splat(1);
  DOPPIO_UNROLL
  for (int k = 7; k > 0; --k) series = 1 + series * (r * (1.0F / static_cast<float>(k)));
  const auto power = reinterpret_cast<Vec>((reinterpret_cast<IntVec>(rounded) & 255) << 23);
  return x < -87.33F ? Vec{} : series * power;
}

void SoftmaxOfPlanes(int64_t pixels, int64_t classes, int64_t step, const float* x, float* y) {
  ForEachVector(pixels, [&](int64_t first, auto lanes) DOPPIO_INLINE_LAMBDA {
    const int64_t end = first + classes * step;
    Vec largest = lanes.Load(x + first);
    for (int64_t at = first + step; at < end; at += step) {
      const Vec score = lanes.Load(x + at);
      largest = score > largest ? score : largest;
    }
    Vec sum{};
    for (int64_t at = first; at < end; at += step) {
      const Vec term = Exp(lanes.Load(x + at) - largest);
      lanes.Store(y + at, term);
      sum += term;
    }
    for (int64_t at = first; at < end; at += step) lanes.Store(y + at, lanes.Load(y + at) / sum);
  });
}

}  // namespace

const SoftmaxKernels kSoftmax = {SoftmaxOfPlanes};

}  // namespace doppio::simd::DOPPIO_ISA
