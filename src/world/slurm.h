#pragma once

#include <string>
#include <vector>

#include "world/environment.h"
#include "world/world.h"

// What srun tells its tasks. All throw Error for a variable that is wrong.
namespace doppio {

// A batch script and salloc's shell have Slurm's job variables too, but are one process each.
bool InSlurmStep(const Environment& environment);

// Whether this process was started from the shell of `srun --pty`. That shell has the variables of
// its step's task 0, but what is typed into it runs once.
bool InSlurmShell(const Environment& environment);

// Sets the rank and the size, and the local ones.
void PlaceInSlurmStep(const Environment& environment, World& world);

// Where the tasks of a step meet if the user has not said: on its first node, at a port that
// follows from the job and the step, so that steps can share a node.
std::string SlurmMasterAddress(const Environment& environment, const World& world);
int SlurmMasterPort(const Environment& environment);
std::string SlurmStepName(const Environment& environment);

// The switches above this node, from the top down; none if the cluster has no topology.
std::vector<std::string> SlurmSwitches(const Environment& environment);

}  // namespace doppio
