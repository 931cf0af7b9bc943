#pragma once

#include <string>
#include <vector>

#include "device/cpu/path_meter.h"
#include "plan/plan.h"

namespace doppio {

// Returns the lines of `caffe time` that give the work, the critical path and the barriers of each
// step of a Plan, of each kind of kernel and of the whole run. A loop counts as one step. `runs`
// has each step's times in each of some runs.
std::vector<std::string> CriticalPathLines(const Plan& plan,
                                           const std::vector<std::vector<ThreadTimes>>& runs);

}  // namespace doppio
