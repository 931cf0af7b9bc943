#include "comm/compress/bf16_compressor.h"

#include <algorithm>

#include "comm/compress/bf16_sum.h"
#include "comm/compress/bucket_parts.h"

namespace doppio {

void Bf16Compressor::Sum(std::span<float> bucket, int64_t begin, const HostSums& sums) {
  const int64_t count = std::ssize(bucket);
  std::vector<BucketPart> parts;
  for (const GradientMatrix& matrix : MatricesIn(matrices_, begin, count)) {
    const int64_t first = std::max<int64_t>(matrix.begin - begin, 0);
    const int64_t end = std::min(matrix.begin + matrix.rows * matrix.columns - begin, count);
    parts.push_back({first, end - first});
  }

  if (const int64_t total = TotalCount(parts); total > 0) {
    rounded_.resize(std::max(std::ssize(rounded_), total));
    const auto for_each_part = [&](auto convert) {
      std::span<uint16_t> rest = rounded_;
      for (const BucketPart& part : parts) {
        convert(part.Of(bucket), rest.first(part.count));
        rest = rest.subspan(part.count);
      }
    };
    for_each_part(RoundToBf16);
    sums.of_bf16(std::span(rounded_).first(total));
    for_each_part([](auto floats, auto rounded) { WidenBf16(rounded, floats); });
  }

  if (const std::vector<BucketPart> others = PartsBetween(parts, count); !others.empty()) {
    exact_.resize(TotalCount(others));
    Pack(others, bucket, exact_);
    sums.of_floats(exact_);
    Unpack(others, exact_, bucket);
  }
}

}  // namespace doppio
