#pragma once

#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "plan/plan.h"

namespace doppio {

// Where the time of one run of a Plan went.
struct RunTimes {
  double data_ms = 0;           // The time spent waiting for the batch.
  std::vector<double> step_ms;  // By step. For a step in a loop, it sums all rounds.
};

// Returns the lines of `caffe time` that set each step, each kind of kernel and the whole run
// beside the work that it did and, if it is known, the device's peak.
std::vector<std::string> Profile(const Plan& plan, const RunTimes& times,
                                 const std::optional<PeakRates>& peak);

// Returns the lines of `caffe time` that give each bucket's size, and how far into the run it is
// ready to be sent.
std::vector<std::string> ProfileBuckets(const Plan& plan, const RunTimes& times);

}  // namespace doppio
