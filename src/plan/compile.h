#pragma once

#include <cstdint>

#include "graph/graph.h"
#include "graph/parameters.h"
#include "plan/plan.h"
#include "plan/target.h"

namespace doppio {

inline constexpr int64_t kDefaultBucketBytes = 4 << 20;

struct CompileOptions {
  bool backward = false;     // Contribute the loss and the gradients, not only running sums.
  bool adds_shards = false;  // A rank may compute more than one shard of a step.
  bool optimize = true;      // Fuse, choose layouts and compute in place.
  int64_t bucket_bytes = kDefaultBucketBytes;
  bool early_buckets = true;   // Else none leaves before the backward pass has ended.
  bool taper_buckets = false;  // Make the last ones small, since nothing is left to hide them.
  // False for a part of a net, whose loss is only a term of the step's.
  bool contributes_loss = true;
  // Parameters, in rising order, whose gradients are added to what another Plan has contributed.
  std::vector<int> added_gradients;

  bool operator==(const CompileOptions&) const = default;
};

// The Plan that computes one shard.
Plan Compile(Graph graph, const ParameterTable& parameters, const Target& target,
             const CompileOptions& options);

struct SplitPlan {
  Plan forward;   // It takes no input that holds a given gradient.
  Plan backward;  // It changes no saved value, and may have no step.
};

// The same as two Plans, between which others may run. Requires: the options ask for a backward
// pass, and the inputs that hold given gradients are the graph's last.
SplitPlan CompileSplit(Graph graph, const ParameterTable& parameters, const Target& target,
                       const CompileOptions& options);

// The Plan that ends a shard whose contributions are in the gradient buffer already: it adds them
// to the rank's earlier shards, and has the buckets of a Plan that computes them all.
Plan CompileHandover(std::vector<Contribution> contributions, const ParameterTable& parameters,
                     const Target& target, const CompileOptions& options);

}  // namespace doppio
