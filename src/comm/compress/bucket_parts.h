#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "comm/reduce_options.h"

namespace doppio {

// A run of floats, counted from the start of a bucket.
struct BucketPart {
  int64_t offset = 0;
  int64_t count = 0;

  int64_t end() const { return offset + count; }
  std::span<float> Of(std::span<float> bucket) const { return bucket.subspan(offset, count); }
};

// Returns those of the ordered `matrices` that reach into `count` floats from `begin`.
std::span<const GradientMatrix> MatricesIn(std::span<const GradientMatrix> matrices, int64_t begin,
                                           int64_t count);

// Returns what the ordered `parts` leave of a bucket of `count` floats.
std::vector<BucketPart> PartsBetween(std::span<const BucketPart> parts, int64_t count);

int64_t TotalCount(std::span<const BucketPart> parts);

// These copy parts of a bucket to the start of `packed`, one after the other, and back.
void Pack(std::span<const BucketPart> parts, std::span<float> bucket, std::span<float> packed);
void Unpack(std::span<const BucketPart> parts, std::span<const float> packed,
            std::span<float> bucket);

}  // namespace doppio
