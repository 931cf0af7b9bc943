#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"
#include "base/shape.h"

namespace doppio {

// A rule for the values of a blob. Xavier and MSRA are kUniform and kGaussian with worked-out
// figures.
struct Filler {
  enum class Kind { kConstant, kUniform, kGaussian, kPositiveUnitball, kBilinear };
  Kind kind = Kind::kConstant;
  float offset = 0;   // The constant, the lower bound or the mean.
  float spread = 0;   // The width of the range, or the deviation.
  float density = 1;  // The share of a Gaussian's values that are not set to zero.
};

// Fills a row-major blob. Element i uses number `first + i` of `random`.
void Fill(const Filler& filler, const Shape& shape, RandomStream random, uint64_t first,
          std::span<float> values);

}  // namespace doppio
