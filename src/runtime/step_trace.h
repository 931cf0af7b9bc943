#pragma once

#include "device/device.h"

namespace doppio {

// Returns an observer that puts each step of a run that starts now on the timeline. It is null if
// no timeline is being recorded, so that a GPU need not wait after each step.
Program::StepObserver TraceSteps(const Plan& plan);

}  // namespace doppio
