#include "graph/filler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace doppio {
namespace {

void NormalizeRows(std::span<float> values, int64_t row_size) {
  for (size_t begin = 0; begin < values.size(); begin += row_size) {
    const std::span<float> row = values.subspan(begin, row_size);
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    for (float& value : row) value = static_cast<float>(value / sum);
  }
}

float BilinearTap(int64_t index, int64_t size) {
  const auto factor = static_cast<float>(CeilDiv(size, 2));
  const float centre = static_cast<float>(size - 1) / (2 * factor);
  return 1 - std::abs(static_cast<float>(index) / factor - centre);
}

}  // namespace

void Fill(const Filler& filler, const Shape& shape, RandomStream random, uint64_t first,
          std::span<float> values) {
  const auto generate = [&](auto value_at) {
    for (size_t i = 0; i < values.size(); ++i) values[i] = value_at(i);
  };
  switch (filler.kind) {
    case Filler::Kind::kConstant:
      std::ranges::fill(values, filler.offset);
      break;
    case Filler::Kind::kUniform:
      generate([&](size_t i) { return filler.offset + filler.spread * random.Uniform(first + i); });
      break;
    case Filler::Kind::kGaussian:
      generate([&, keep = random.Fork("sparse")](size_t i) {
        if (filler.density < 1 && keep.Uniform(first + i) >= filler.density) return 0.0F;
        return filler.offset + filler.spread * random.Normal(first + i);
      });
      break;
    case Filler::Kind::kPositiveUnitball:
      generate([&](size_t i) { return 1 - random.Uniform(first + i); });  // No row sums to 0.
      NormalizeRows(values, shape.CountFrom(1));
      break;
    case Filler::Kind::kBilinear:
      generate([size = shape[3]](int64_t i) {
        return BilinearTap(i % size, size) * BilinearTap(i / size % size, size);
      });
      break;
  }
}

}  // namespace doppio
