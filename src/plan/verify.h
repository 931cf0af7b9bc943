#pragma once

#include <string>

#include "plan/plan.h"

namespace doppio {

// Describes the first fault of the Plan, or returns "". It replays the steps on a model of memory
// and shares no bookkeeping with the passes: every read must find what was last written for it, and
// every contribution must be written, and lie in buckets that leave after that.
std::string Verify(const Plan& plan);

}  // namespace doppio
