#pragma once

#include "device/device.h"

namespace doppio {

// For a run that starts now: it puts each step of the Plan on the timeline. Empty if none is being
// recorded, so that a GPU need not wait after each step.
Program::StepObserver TraceSteps(const Plan& plan);

}  // namespace doppio
