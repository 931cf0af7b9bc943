#include "comm/slice_reducer.h"

#include <algorithm>
#include <numeric>

#include "base/shape.h"
#include "base/trace.h"

namespace doppio {
namespace {

// Below this many floats, a message costs more than sharing out its additions gains.
constexpr size_t kMinSlice = 1024;
// Bounds the transfers in flight, which MPI searches one by one.
constexpr size_t kMaxSlicesInBatch = 128;

void Add(std::span<const float> term, std::span<float> sum) {
  const float* from = term.data();
  float* to = sum.data();
  const size_t count = sum.size();
#pragma omp simd
  for (size_t i = 0; i < count; ++i) to[i] += from[i];
}

}  // namespace

SliceReducer::SliceReducer(Communicator& communicator, size_t share_bytes)
    : communicator_(communicator),
      share_(share_bytes / sizeof(float)),
      scratch_(static_cast<int64_t>(share_bytes) * communicator.size()),
      filled_(communicator.size()) {
  for (int step = 1; step < communicator.size(); ++step) {
    peers_.push_back((communicator.rank() + step) % communicator.size());
  }
  batch_.reserve(kMaxSlicesInBatch);
}

void SliceReducer::Sum(std::span<const std::span<float>> buckets) {
  const int ranks = communicator_.size();
  int owner = 0;
  for (std::span<float> rest : buckets) {
    if (rest.empty()) continue;
    // Equal slices, and as many for each rank, so that none waits for another.
    const int64_t slices = RoundUp(CeilDiv(rest.size(), share_), ranks);
    const size_t length =
        std::min(share_, std::max<size_t>(CeilDiv(rest.size(), slices), kMinSlice));
    for (; !rest.empty(); owner = (owner + 1) % ranks) {
      const std::span<float> values = rest.first(std::min(length, rest.size()));
      if (filled_[owner] + values.size() > share_ || batch_.size() == kMaxSlicesInBatch) SumBatch();
      batch_.push_back({.values = values, .owner = owner, .offset = filled_[owner]});
      filled_[owner] += values.size();
      rest = rest.subspan(values.size());
    }
  }
  SumBatch();
}

void SliceReducer::SumBatch() {
  const TraceSpan span(Track::kCommunication, "Sum slices", "floats",
                       static_cast<int64_t>(std::reduce(filled_.begin(), filled_.end())));
  CollectSlices();
  for (const Slice& slice : batch_) {
    if (slice.owner == communicator_.rank()) AddInRankOrder(slice);
  }
  SpreadSums();
  batch_.clear();
  std::ranges::fill(filled_, 0);
}

void SliceReducer::CollectSlices() {
  for (const Slice& slice : batch_) {
    if (slice.owner != communicator_.rank()) {
      communicator_.StartSend(std::as_bytes(slice.values), slice.owner);
      continue;
    }
    for (const int peer : peers_) {
      communicator_.StartReceive(std::as_writable_bytes(PartOf(peer, slice)), peer);
    }
  }
  communicator_.WaitForTransfers();
}

void SliceReducer::AddInRankOrder(const Slice& slice) const {
  // The ranks before the owner are added up first. Swapping two terms does not change a sum.
  for (int peer = 1; peer < slice.owner; ++peer) Add(PartOf(peer, slice), PartOf(0, slice));
  if (slice.owner > 0) Add(PartOf(0, slice), slice.values);
  for (int peer = slice.owner + 1; peer < communicator_.size(); ++peer) {
    Add(PartOf(peer, slice), slice.values);
  }
}

void SliceReducer::SpreadSums() {
  for (const Slice& slice : batch_) {
    if (slice.owner != communicator_.rank()) {
      communicator_.StartReceive(std::as_writable_bytes(slice.values), slice.owner);
      continue;
    }
    for (const int peer : peers_) communicator_.StartSend(std::as_bytes(slice.values), peer);
  }
  communicator_.WaitForTransfers();
}

std::span<float> SliceReducer::PartOf(int peer, const Slice& slice) const {
  return scratch_.As<float>().subspan(peer * share_ + slice.offset, slice.values.size());
}

}  // namespace doppio
