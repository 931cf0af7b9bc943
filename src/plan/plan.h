#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/parameters.h"
#include "plan/target.h"

namespace doppio {

// What a run adds to the flat gradient buffer. Summed over shards and ranks, it drives the update.
struct Contribution {
  enum class Kind { kLoss, kGradient, kRunningSum };
  Kind kind = Kind::kGradient;
  Range range;
  float decay = 1;  // The factor by which each shard shrinks a running sum.
};

// A part of the gradient buffer that is summed over the ranks in one collective.
struct Bucket {
  Range range;
  int after_step = 0;  // No later step touches it.
};

// Everything that was decided about running a net, as plain data. A Device replays it.
struct Plan {
  struct Step {
    int node = 0;  // Its index in the graph.
    KernelChoice kernel;
    int64_t workspace_offset = 0;  // In the arena.
  };

  // Steps [begin, end) run once for each of `count` slices of the batch. Their images have a
  // slice's shape, and their `whole` leads to the batch. The target's lanes share the slices out.
  struct Loop {
    int begin = 0;
    int end = 0;
    int64_t count = 1;
    // The bytes by which each operand moves on from one slice to the next. An operand that only the
    // loop uses has memory for one slice in each lane, and is in `lane_strides` instead.
    std::map<ValueId, int64_t> slice_strides;
    std::map<ValueId, int64_t> lane_strides;
  };

  // Each value has its place. The results are row-major, and they and the loss outlive the run.
  Graph graph;
  std::vector<Step> steps;  // Every node but the Views, in order.
  ValueId loss = kNoValue;
  std::vector<Contribution> contributions;  // In order of their ranges.
  std::vector<Bucket> buckets;              // In the order in which every rank sums them.
  std::vector<Loop> loops;                  // In the order of their steps.
  int64_t arena_bytes = 0;
  int64_t saved_bytes = 0;  // Of Space::kSaved.

  const Node& node(int step) const { return graph.nodes[steps[step].node]; }
  int size() const { return static_cast<int>(steps.size()); }
};

// Names the layers that a node works for, as in "conv1+relu1".
std::string LayerNames(const Graph& graph, const Node& node);

// Lists the Plan, with one line for each step and each bucket.
std::string ToString(const Plan& plan);

}  // namespace doppio
