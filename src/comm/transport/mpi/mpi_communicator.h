#pragma once

#include <memory>
#include <string>

#include "comm/transport/communicator.h"
#include "world/world.h"

namespace doppio {

// Whether `launcher` is one that the MPI of this build belongs to, or one that only an MPI can
// join.
bool NeedsMpi(Launcher launcher);
// The MPI that ConnectOverMpi has loaded, such as "Open MPI 4.1.4".
std::string MpiName();

// Loads and starts MPI, which a process can do once. Throws Error if the host lacks MPI's library,
// or if MPI's world is not `world`.
std::unique_ptr<Communicator> ConnectOverMpi(const World& world, const std::string& interface);

}  // namespace doppio
