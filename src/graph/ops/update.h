#pragma once

#include <vector>

#include "graph/op.h"
#include "graph/parameters.h"
#include "graph/update_rule.h"

// The ops that combine shards and apply the solver's rule. All but ShardShare work in place on the
// flat buffers.
namespace doppio::ops {

// (x) -> x * weight * decay ^ (the number of shards after this one in the step). Summed over the
// shards, that is what a running sum gains by taking them in order.
struct ShardShare {
  static const OpType kType;
  float weight = 1;
  float decay = 1;
};

// (gradients, sums). Adds this shard's gradients to those of the rank's earlier shards. After its
// last shard, the total is in `gradients`.
struct AddShard {
  static const OpType kType;
  Range range;
};

// (gradients) -> the norm of `measured`, or NaN if anything there or in `checked` is not finite.
struct GradientNorm {
  static const OpType kType;
  std::vector<Range> measured;
  std::vector<Range> checked;
};

// (parameters, gradients, norm). If the norm is finite: sum = decay ^ shards * sum + shares.
struct RunningSumUpdate {
  static const OpType kType;
  struct Segment {
    Range range;
    float decay = 1;
  };
  std::vector<Segment> segments;
};

// (parameters, gradients, norm, history). If the norm is finite: clips, averages over the shards,
// decays and applies the rule: in one pass, or in two if the rule needs the norms of each segment.
// Muon takes each of its segments as a matrix. A last pass may move the average of the parameters.
struct SolverUpdate {
  static const OpType kType;
  struct Segment {
    Range range;
    float lr_mult = 1;
    float decay_mult = 1;
    bool has_gradient = true;  // If false, the gradient is zero and weight decay still acts.
    int rule = 0;              // Its index in `rules`.
    int64_t rows = 1;          // The length of the blob's first axis.
  };
  std::vector<UpdateRule> rules;
  std::vector<Segment> segments;
  int average_depth = 0;  // Unless it is 0, the depth of the history that holds the average.
};

}  // namespace doppio::ops
