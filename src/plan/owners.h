#pragma once

#include <vector>

#include "plan/plan.h"

namespace doppio {

// For each value, the one whose memory it lies in: itself, unless it is a View's output, a part of
// wider images, or a slice that moves through a batch.
std::vector<ValueId> FindOwners(const Plan& plan);

}  // namespace doppio
