#pragma once

#include <atomic>

namespace doppio {

// From now on, the first SIGINT or SIGTERM only sets the returned flag, so that the program can
// remove its partial output. A second ends the process at once.
const std::atomic<bool>& CatchInterrupts();

}  // namespace doppio
