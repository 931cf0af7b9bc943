#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "plan/plan.h"

namespace doppio {

// Where the time of one run of a Plan went.
struct RunTimes {
  double data_ms = 0;           // Waiting for the batch.
  std::vector<double> step_ms;  // Of a step in a loop: all its rounds together.
};

// The lines of `caffe time` that set each step, each kind of kernel and the whole run beside the
// work that it did and, if it is known, the device's peak.
std::vector<std::string> Profile(const Plan& plan, const RunTimes& times,
                                 const std::optional<PeakRates>& peak);

// Those that give each bucket's size, and the time into the run at which it can leave.
std::vector<std::string> ProfileBuckets(const Plan& plan, const RunTimes& times);

}  // namespace doppio
