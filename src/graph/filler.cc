#include "graph/filler.h"

#include <algorithm>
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

}  // namespace

void Fill(const Filler& filler, const Shape& shape, RandomStream random, uint64_t first,
          std::span<float> values) {
  if (filler.kind == Filler::Kind::kConstant) {
    std::ranges::fill(values, filler.offset);
    return;
  }
  const int64_t width = shape.rank() > 0 ? shape.dims().back() : 1;
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = FillerValue(filler, random, first + i, i, width);
  if (filler.kind == Filler::Kind::kPositiveUnitball) NormalizeRows(values, shape.CountFrom(1));
}

}  // namespace doppio
