#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "comm/communicator.h"
#include "comm/place.h"
#include "comm/reduce/collectives.h"
#include "comm/reduce/host_board.h"
#include "comm/reduce/shard_tree.h"

namespace doppio {

// What a rank has summed of one bucket: the nodes that make up its shards, one below the other.
struct ShardStack {
  int64_t shards = 1;  // Of the step.
  float* first = nullptr;
  int64_t stride = 0;  // The same on all ranks.

  // Requires: the stack holds that run.
  std::vector<PartialSum> SumsOf(Interval run) const;
};

// Finishes the tree of shard_tree.h over all ranks. They must have taken their turns in the
// ShardRange along the route, so that neighbours hold neighbouring shards, whose nodes can be
// joined.
class TreeReducer {
 public:
  // Without a `board`, the ranks of this host send each other messages.
  TreeReducer(Communicator& communicator, const Place& place, Collectives& collectives,
              HostBoard* board)
      : communicator_(communicator), place_(place), collectives_(collectives), board_(board) {}

  // Writes the root's sum to `bucket`, and spoils the stack. Requires: even an empty stack has
  // room for one node, and given a board, lies in its memory.
  void Sum(const ShardStack& stack, std::span<float> bucket);

 private:
  using Sums = std::vector<PartialSum>;

  void SumOnBoard(const ShardStack& stack, std::span<float> bucket);
  void SumByMessages(const ShardStack& stack, std::span<float> bucket);
  // For leaders. `sums` are the host's.
  void SumBetweenHosts(const Sums& sums, std::span<float> root);
  void SumFromRing(size_t level, int hosts_per_seat, const Sums& sums, std::span<float> root);

  // The shards of the ranks, or of the hosts, at those places along the route.
  Interval RunOfRanks(int begin, int end) const;
  Interval RunOfHosts(int begin, int end) const;

  void StartSending(const Sums& sums, int64_t floats, int to);
  // Into the scratch buffer of that number. Each ring takes turns with two, since what it has
  // received goes on while more arrives. Those after them serve within the host.
  Sums StartReceiving(std::span<const Interval> nodes, int64_t floats, int from, size_t scratch);
  void Join(Sums& sums, const Sums& more, int64_t floats) const;

  Communicator& communicator_;
  const Place& place_;
  Collectives& collectives_;
  HostBoard* board_;
  int64_t shards_ = 1;
  std::vector<double> first_turns_;  // Of each host. Leaders learn them in their first sum.
  std::map<size_t, Buffer> scratch_;
};

}  // namespace doppio
