#pragma once

#include <string>
#include <vector>

#include "comm/reduce/placement.h"
#include "comm/team.h"
#include "comm/transport/interfaces.h"

namespace doppio {

// What a rank tells rank 0 of itself, so that rank 0 can lay out the job.
struct RankInfo {
  std::string version;
  std::string host;
  std::string network;  // Equal for ranks that share their interfaces.
  std::vector<Interface> interfaces;
  std::string routed_ip;
  std::string wanted_interface;
  SwitchPath switches;
};

// How a job lies on its hosts, as rank 0 works it out.
struct JobLayout {
  std::vector<Placement> placements;     // By rank.
  std::vector<Interface> addresses;      // By rank.
  std::vector<std::string> description;  // Lines for the log.
  // An Error in a setting, in spite of which the job can form. It then ends with one message.
  std::exception_ptr fault;
};

// Lays out a job from the `infos` of all its ranks. Throws Error.
JobLayout PlanLayout(const std::vector<RankInfo>& infos, const JoinOptions& options);

}  // namespace doppio
