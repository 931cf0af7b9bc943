#pragma once

#include <cmath>
#include <cstdint>
#include <span>

#include "base/random.h"
#include "base/shape.h"

namespace doppio {

// A rule for the values of a blob. Caffe's xavier and msra fillers become kUniform and kGaussian,
// with the range or the deviation worked out from the blob's shape.
struct Filler {
  enum class Kind { kConstant, kUniform, kGaussian, kPositiveUnitball, kBilinear };
  Kind kind = Kind::kConstant;
  float offset = 0;   // The constant, the lower bound or the mean.
  float spread = 0;   // The width of the range, or the deviation.
  float density = 1;  // The share of a Gaussian's values that are not set to zero.
};

// Returns one element of a blob whose last axis has `width` values, from number `draw` of `random`.
// For a unitball, the caller must then divide each row by its sum. It is a template so that it can
// be constexpr, which lets the GPU call it, although it calls functions that are not.
template <typename = void>
constexpr float FillerValue(const Filler& filler, RandomStream random, uint64_t draw,
                            int64_t element, int64_t width) {
  switch (filler.kind) {
    case Filler::Kind::kUniform:
      return filler.offset + filler.spread * random.Uniform(draw);
    case Filler::Kind::kGaussian:
      if (filler.density < 1 && random.Fork(0).Uniform(draw) >= filler.density) return 0;
      return filler.offset + filler.spread * random.Normal(draw);
    case Filler::Kind::kPositiveUnitball:
      return 1 - random.Uniform(draw);  // No row sums to 0.
    case Filler::Kind::kBilinear: {
      const auto factor = static_cast<float>(CeilDiv(width, 2));
      const float centre = static_cast<float>(width - 1) / (2 * factor);
      const int64_t row = element / width % width;
      return (1 - std::abs(static_cast<float>(element % width) / factor - centre)) *
             (1 - std::abs(static_cast<float>(row) / factor - centre));
    }
    default:
      return filler.offset;
  }
}

// Fills a row-major blob. Element i uses number `first + i` of `random`.
void Fill(const Filler& filler, const Shape& shape, RandomStream random, uint64_t first,
          std::span<float> values);

}  // namespace doppio
