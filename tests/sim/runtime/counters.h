#pragma once

#include "sim/simulator.h"

namespace doppio::sim {

inline Counters counters;  // Guarded by the simulator's lock.

}  // namespace doppio::sim
