#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "comm/compress/bucket_parts.h"
#include "comm/compress/compressor.h"
#include "comm/compress/low_rank_matrix.h"

namespace doppio {

// Sends each matrix as two thin factors (Vogels, Karimireddy and Jaggi, 2019). The whole rows of a
// matrix that lie in a bucket count as a matrix of their own. Parts of rows, and matrices that
// would not shrink to half, are sent as they are. A bucket takes two sums of floats: those and
// every P, then every Q. It keeps one float for each that it has compressed.
class PowerSgd final : public Compressor {
 public:
  PowerSgd(std::vector<GradientMatrix> matrices, int rank)
      : matrices_(std::move(matrices)), rank_(rank) {}

  void Sum(std::span<float> bucket, int64_t begin, const HostSums& sums) override;
  CompressorState State() const override;
  void Restore(const CompressorState& state) override { restored_ = state; }

 private:
  struct Block {
    std::string name;  // Its key in the CompressorState.
    BucketPart in_bucket;
    BucketPart p;  // Where P lies in the first sum.
    BucketPart q;  // Where Q lies in the second sum.
    LowRankMatrix matrix;
  };
  struct BucketState {
    std::vector<Block> blocks;
    std::vector<BucketPart> exact;
    std::vector<float> first_message;
    std::vector<float> second_message;
  };

  BucketState Divide(int64_t begin, int64_t count) const;
  void TakeRestored(Block& block);

  std::vector<GradientMatrix> matrices_;
  int64_t rank_;
  // By start and size, so that the buckets of a test net leave those of training alone.
  std::map<std::pair<int64_t, int64_t>, BucketState> buckets_;
  CompressorState restored_;  // The state of the blocks that have not been made yet.
};

}  // namespace doppio
