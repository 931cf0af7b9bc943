#pragma once

#include <string>
#include <string_view>
#include <vector>

// Refuses ranks that were given different jobs. What counts is meaning: paths, comments and the
// order of fields may differ. Each rank compares its own with rank 0's. These are collectives, and
// all ranks throw the same Error, which names the lowest rank that differs and both values.
namespace doppio {

class Net;
class Team;
struct SolverDefinition;

struct SharedSetting {
  std::string name;  // For the message.
  std::string value;
};

void RequireSameSettings(Team& team, const std::vector<SharedSetting>& settings,
                         std::string_view fix = "give all ranks the same command and flags");

// All but its nets, its devices and where its files lie.
void RequireSameSolver(Team& team, const SolverDefinition& definition);

// The layers, their mean files, and the size and both ends of each store.
// Requires: no step has begun.
void RequireSameNet(Team& team, Net& net);

}  // namespace doppio
