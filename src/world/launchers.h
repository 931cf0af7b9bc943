#pragma once

#include <chrono>

#include "world/environment.h"
#include "world/world.h"

// The world that each launcher's variables describe. DetectWorld chooses among them. All throw
// Error for a variable that is wrong or missing.
namespace doppio {

World OpenMpiWorld(const Environment& environment);
World HydraWorld(const Environment& environment);
// Any of srun's three kinds. The master of Launcher::kSlurm is left to AddSlurmMaster.
World SlurmWorld(const Environment& environment);
void AddSlurmMaster(const Environment& environment, World& world);
// RANK and WORLD_SIZE, whoever set them.
World PyTorchWorld(const Environment& environment);
World RankTableWorld(const Environment& environment, std::chrono::milliseconds wait);

}  // namespace doppio
