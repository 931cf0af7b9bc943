#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "plan/target.h"

namespace doppio {

// What a run adds to the flat gradient buffer. Summed over shards and ranks, it drives the update.
struct Contribution {
  enum class Kind { kLoss, kGradient, kRunningSum };
  Kind kind = Kind::kGradient;
  Range range;
  float decay = 1;  // Of a running sum, for each shard.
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
    // The bytes by which an operand moves on: from slice to slice or, if nothing else uses it, only
    // from lane to lane.
    std::map<ValueId, int64_t> slice_strides;
    std::map<ValueId, int64_t> lane_strides;
  };

  Graph graph;              // With each value's place. Results are row-major and outlive the run.
  std::vector<Step> steps;  // Every node but the Views, in order.
  ValueId loss = kNoValue;  // It outlives the run too.
  std::vector<Contribution> contributions;  // In order of their ranges.
  std::vector<Bucket> buckets;              // In the order in which every rank sums them.
  std::vector<Loop> loops;                  // In order.
  int64_t arena_bytes = 0;

  const Node& node(int step) const { return graph.nodes[steps[step].node]; }
  int size() const { return static_cast<int>(steps.size()); }
};

// "conv1+relu1": the layers that a node works for.
std::string LayerNames(const Graph& graph, const Node& node);

// One line for each step and each bucket.
std::string ToString(const Plan& plan);

}  // namespace doppio
