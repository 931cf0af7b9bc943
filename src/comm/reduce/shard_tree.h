#pragma once

#include <cstdint>
#include <span>
#include <vector>

// The one order in which a reproducible job adds the shards of a step. The sum of n > 1 shards is
// that of the first m plus that of the rest, where m is the largest power of two under n. The nodes
// of this tree are the same whoever computes which shard, and so is each node's sum.
namespace doppio {

// [begin, end), of shards or of floats.
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  // One of `parts` that are nearly equal.
  Interval Part(int part, int parts) const {
    return {begin + size() * part / parts, begin + size() * (part + 1) / parts};
  }
  bool operator==(const Interval&) const = default;
};

// The fewest nodes that make up `run`, in order: at most two of each size.
std::vector<Interval> NodesOf(Interval run, int64_t shards);

// The most nodes that any beginning of `run` is made up of.
int MostNodesWithin(Interval run, int64_t shards);

// A node, and where its sum lies.
struct PartialSum {
  Interval node;
  float* values = nullptr;
};

struct Addition {
  float* sum = nullptr;
  const float* term = nullptr;
};

// Puts disjoint nodes in order, and their parent in place of any two siblings, until none are left.
// Returns the additions that make this true; a parent takes over the memory of its first child.
std::vector<Addition> JoinSiblings(std::vector<PartialSum>& sums, int64_t shards);

// Does the `additions` in order, on the range `floats`, with the same bits on any thread.
void Perform(std::span<const Addition> additions, Interval floats);

}  // namespace doppio
