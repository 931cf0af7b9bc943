#pragma once

#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "world/environment.h"
#include "world/world.h"

// Which ranks `caffe launch` starts on this node, and what it tells them.
namespace doppio {

// The flags of `caffe launch`. What they leave out comes from the variables of Volcano, ModelArts,
// Kubeflow or PyTorch.
struct LaunchRequest {
  std::optional<int> nodes;
  std::optional<int> node_rank;
  std::optional<int> ranks_per_node;
  std::optional<int> gpus;  // How many GPUs the command names.
  std::string master_address;
  std::optional<int> master_port;
  std::string rank_table;
  std::chrono::milliseconds wait{0};     // How long the rank table may take to complete.
  std::chrono::milliseconds timeout{0};  // How long a rank may be frozen.
  int max_restarts = 0;
  std::set<int> stop_signals;  // After one of these, the job is not restarted.
};

struct PlannedRank {
  int rank = 0;
  Environment::Variables variables;
  std::string log_folder;  // Empty if it writes where the launcher does.
};

struct LaunchPlan {
  std::string summary;  // A line for the log.
  std::vector<PlannedRank> ranks;
};

// Throws Error, which names the flag or the variable.
LaunchPlan PlanLaunch(const LaunchRequest& request, const Environment& environment);

// Throws Error if no launcher started this process, but a platform has started it on several nodes.
void RefuseToTrainAlone(const World& world, const Environment& environment);

// Whether nothing but the master's port tells this job's ranks from those of the user's other jobs.
bool MayMeetStrays(const World& world, const Environment& environment);

// The rank's whole environment, as NAME=VALUE: this process's with the rank's own variables, and
// without those by which an outer launcher would claim it.
std::vector<std::string> EnvironmentOf(PlannedRank rank, int restarts);
// For a rank: whether its launcher has started the job before.
bool IsRestart(const Environment& environment);

// A TCP port that the system has just found free.
int FreePort();

// Whether a variable bears on the job and is known to hold no secret.
bool MayBeLogged(std::string_view assignment);

}  // namespace doppio
