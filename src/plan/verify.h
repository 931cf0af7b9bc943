#pragma once

#include <string>

#include "plan/plan.h"

namespace doppio {

// The first thing wrong with the Plan, or "". It replays the steps on a model of memory and shares
// no bookkeeping with the passes: every read must find what was last written for it, and every
// contribution must lie in one bucket that leaves after it is written.
std::string Verify(const Plan& plan);

}  // namespace doppio
