#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "runtime/segment.h"

namespace doppio {

// A forward pass over some layers, with all that it takes to run any part of it again.
struct KeptPass {
  LayerRange layers;
  PassBlobs blobs;
  StepState state;
  std::shared_ptr<const DeviceBuffer> weights;           // The weights that the pass ran with.
  std::vector<std::shared_ptr<const Segment>> segments;  // They know the shapes of all tops.
  int64_t order = 0;                                     // A later pass has a greater number.
  int64_t learned_version = 0;                           // Job::learned_version at the time.

  const Shape& ShapeOf(TopId top) const;
  // Adds those of `tops` that were fused away to `blobs`. No host layer runs again. Throws Error.
  void Recompute(Job& job, Net& net, const std::set<TopId>& tops);
  // Returns the segment that repeats the request's layers, bound to `weights`. Requires: `blobs`
  // has the request's cuts. Throws Error.
  std::shared_ptr<const Segment> Repeat(Job& job, Net& net, SegmentRequest request) const;
};

// For each layer of a net, the last pass over it, or null.
using KeptPasses = std::vector<std::shared_ptr<KeptPass>>;

// Returns what recurrent layers carry into the next pass, as PassBlobs::states holds it.
std::map<int64_t, Tensor> ReadRecurrentStates(const Job& job);

}  // namespace doppio
