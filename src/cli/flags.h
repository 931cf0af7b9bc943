#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "cli/devices.h"
#include "cli/doctor.h"
#include "cli/signals.h"
#include "comm/reduce_options.h"
#include "train/commands.h"
#include "train/same_job.h"
#include "world/launch_plan.h"

// The flags of the `caffe` program, and what they ask for. Each function throws Error for a value
// that cannot be honoured.
namespace doppio {

// What holds for every verb. `given` names the flags on the command line.
void CheckFlagValues(const std::vector<std::string>& given);
// Refuses the flags that are only for the other kind of device.
void CheckFlagsSuit(bool gpu);

std::optional<int> RequestedThreads();
std::optional<std::string> TracePath();
// Gives --local_rank to a world whose launcher tells none.
void TakeLocalRankFlag(World& world);
// Refuses one that disagrees with the world of a Team.
void CheckLocalRankFlag(const World& world);
// The flags that change what a job computes or exchanges, so that its ranks must agree on them.
std::vector<SharedSetting> SharedFlags();
// Leaves out what CheckFlagValues refuses, so that the ranks can meet to report it.
JoinOptions JoinOptionsFromFlags();
ReduceOptions ReduceOptionsFromFlags();
LaunchRequest LaunchFromFlags();
DoctorRequest DoctorFromFlags();
DeviceRequest DeviceFromFlags(int threads);
BatchOptions BatchOptionsFromFlags();
Job JobFromFlags(Team& team, Device& device);

struct SolverFlags {
  std::string path;
  std::string overrides;
  TrainRequest request;
};
SolverFlags SolverFromFlags();
SignalEffects SignalEffectsFromFlags();
// `train_phase` is the default of --phase.
ModelRequest ModelFromFlags(bool train_phase, bool needs_weights);

struct SolverCheckFlags {
  SolverFlags solver;
  bool syntax_only = false;
  int ranks = 1;
};
std::variant<ModelCheck, SolverCheckFlags> CheckFromFlags(const World& world);

// A line of help for each.
std::string DescribeFlags(const std::vector<std::string>& flags);

}  // namespace doppio
