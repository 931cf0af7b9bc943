#pragma once

#include "base/error.h"
#include "runtime/net.h"

namespace doppio {

// A step whose loss or gradients were not finite. It has changed no parameter, nor has any since.
struct FailedStep {
  int iteration = 0;
  float loss = 0;
  int steps_since = 0;  // How many later steps a GPU had been given before the host knew.
};

struct Divergence {
  Error error;
  bool is_in_data = false;  // If false, the weights have probably grown too large to resume from.
};

// Runs the step's shards again with probes, and names the layer and the ranks where the trouble
// began. Healthy steps therefore pay nothing for the diagnosis. A net with host layers is not run
// again, since their calls cannot be undone. It is a collective, and leaves the net's data at the
// start of that step.
Divergence ExplainDivergence(Job& job, Net& net, const FailedStep& step);

}  // namespace doppio
