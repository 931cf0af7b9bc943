#pragma once

#include <span>
#include <vector>

#include "base/buffer.h"
#include "comm/communicator.h"
#include "comm/reducer.h"

namespace doppio {

// Cuts buckets into slices and deals them to the ranks. A slice's owner collects it from all
// others, adds in rank order and sends the sum back, so the bits do not depend on how gradients
// are cut into buckets. Each rank sends and receives 2(N-1)/N of the bytes, as in a ring, but a
// batch of slices takes two exchanges instead of 2(N-1), and small buckets share a batch.
class SliceReducer final : public Reducer {
 public:
  // `share_bytes` is the most that a rank owns of one batch, and must be the same on all ranks.
  SliceReducer(Communicator& communicator, size_t share_bytes);

  void Sum(std::span<const std::span<float>> buckets) override;

 private:
  struct Slice {
    std::span<float> values;
    int owner = 0;
    size_t offset = 0;  // Within its owner's share.
  };

  void SumBatch();
  void CollectSlices();
  void AddInRankOrder(const Slice& slice) const;
  void SpreadSums();
  // Where the owner keeps what `peer` has of a slice.
  std::span<float> PartOf(int peer, const Slice& slice) const;

  Communicator& communicator_;
  size_t share_;            // In floats.
  Buffer scratch_;          // A share for each rank.
  std::vector<int> peers_;  // The other ranks, from the next one on, so that none is mobbed.
  std::vector<Slice> batch_;
  std::vector<size_t> filled_;  // How much of each rank's share the batch takes.
};

}  // namespace doppio
