#include "comm/compress/bucket_parts.h"

#include <algorithm>

namespace doppio {

std::span<const GradientMatrix> MatricesIn(std::span<const GradientMatrix> matrices, int64_t begin,
                                           int64_t count) {
  const auto first = std::ranges::partition_point(
      matrices, [&](const GradientMatrix& m) { return m.begin + m.rows * m.columns <= begin; });
  const auto last = std::partition_point(
      first, matrices.end(), [&](const GradientMatrix& m) { return m.begin < begin + count; });
  return {first, last};
}

std::vector<BucketPart> PartsBetween(std::span<const BucketPart> parts, int64_t count) {
  std::vector<BucketPart> between;
  int64_t next = 0;
  for (const BucketPart& part : parts) {
    if (part.offset > next) between.push_back({next, part.offset - next});
    next = part.end();
  }
  if (count > next) between.push_back({next, count - next});
  return between;
}

int64_t TotalCount(std::span<const BucketPart> parts) {
  int64_t total = 0;
  for (const BucketPart& part : parts) total += part.count;
  return total;
}

void Pack(std::span<const BucketPart> parts, std::span<float> bucket, std::span<float> packed) {
  auto next = packed.begin();
  for (const BucketPart& part : parts) next = std::ranges::copy(part.Of(bucket), next).out;
}

void Unpack(std::span<const BucketPart> parts, std::span<const float> packed,
            std::span<float> bucket) {
  for (const BucketPart& part : parts) {
    std::ranges::copy(packed.first(part.count), part.Of(bucket).begin());
    packed = packed.subspan(part.count);
  }
}

}  // namespace doppio
