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
};

// The Plan that computes one shard.
Plan Compile(Graph graph, const ParameterTable& parameters, const Target& target,
             const CompileOptions& options);

}  // namespace doppio
