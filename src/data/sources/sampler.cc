#include "data/sources/sampler.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace doppio {
namespace {

// Four rounds suffice for wide halves. Narrow ones need more, and a floor on their width, before
// all orders of a tiny store are equally likely.
constexpr int kRounds = 8;
constexpr int kMinHalfBits = 3;

int HalfBitsFor(int64_t records) {
  const auto bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(records - 1)));
  return std::max(kMinHalfBits, (bits + 1) / 2);
}

// A Feistel network: for each key, a permutation of the numbers of 2 x half_bits bits.
uint64_t Permute(uint64_t number, int half_bits, const RandomStream& key) {
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  uint64_t left = number >> half_bits;
  uint64_t right = number & mask;
  for (int round = 0; round < kRounds; ++round) {
    left ^= key.Bits(right * kRounds + round) & mask;
    std::swap(left, right);
  }
  return left << half_bits | right;
}

}  // namespace

Sampler::Sampler(int64_t records, std::optional<RandomStream> shuffle)
    : records_(records), shuffle_(shuffle), half_bits_(HalfBitsFor(records)) {}

int64_t Sampler::RecordAt(int64_t position) const {
  int64_t record = position % records_;
  if (!shuffle_) return record;
  const RandomStream key = shuffle_->Fork(position / records_);
  // Following the cycle until it is back in range leaves a permutation of the records. That takes
  // under four steps on average, except in tiny stores.
  do {
    record = static_cast<int64_t>(Permute(record, half_bits_, key));
  } while (record >= records_);
  return record;
}

}  // namespace doppio
