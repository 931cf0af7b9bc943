#pragma once

#include <string>

#include "world/world.h"

namespace doppio {

// Ties the rank's OpenMP threads to cores if DecidePinning says so, and keeps threads that start
// later from inheriting a single core. Returns what it did, for the log. Call it before any large
// buffer is touched, since a page stays on the NUMA node of the thread that touches it first.
// A fork keeps the parent's threads pinned, and pins none of the child's.
std::string PinThreads(const World& world, int threads);

}  // namespace doppio
