#pragma once

#include <memory>

#include "base/host_ranks.h"
#include "comm/team.h"

namespace doppio {

// Returns the ranks of this host, if on every host at least `fewest` ranks share memory, and else
// null on all ranks. It is a collective. The team must outlive the calls of the result.
std::unique_ptr<HostRanks> RanksOfThisHost(Team& team, int fewest);

}  // namespace doppio
