#pragma once

#include <cstdint>
#include <string>

#include "comm/team.h"

namespace doppio::test {

// Sums on 128 communicators of 4 ranks, with operations that become ready in another order on each
// rank. They are issued through an OrderedQueue or, unless `ordered`, as they become ready.
// Returns "right sums", "wrong sums" or "deadlock".
std::string StressNccl(Team& team, uint64_t seed, bool ordered);

}  // namespace doppio::test
