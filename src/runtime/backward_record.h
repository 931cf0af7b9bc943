#pragma once

#include <set>
#include <vector>

#include "runtime/backward_pass.h"
#include "runtime/kept_pass.h"

namespace doppio {

// A backward pass over kept forward passes, with all that it takes to run it again. It skips the
// layers that have no pass. Methods throw Error.
struct BackwardRecord {
  struct Outcome {
    TensorsByTop gradients;    // A top that no gradient has reached is absent.
    std::set<int> parameters;  // The parameters whose gradients lie in the device's buffer.
  };

  LayerRange layers;
  KeptPasses passes;
  std::vector<SegmentRequest::Result> losses;
  TensorsByTop seeds;  // The gradients that come from the program or from later layers.
  HostGradients hosts;

  // The route from the losses and the seeds to the parameters, and to `wanted`.
  GradientRoute RouteTo(const Net& net, const std::vector<TopId>& wanted) const;
  // Runs the pass for the first time. A host layer passes gradients to the bottoms on `host_route`.
  Outcome Run(Job& job, Net& net, const std::vector<TopId>& wanted,
              const GradientRoute& host_route);
  // Runs the layers from `begin` on again, without calling host layers. It overwrites the device's
  // gradient buffer.
  TensorsByTop Repeat(Job& job, Net& net, int begin, const std::vector<TopId>& wanted) const;
};

}  // namespace doppio
