#include "comm/join/binding.h"

#include "comm/control.h"
#include "comm/team.h"
#include "world/mpirun_binding.h"

namespace doppio {

bool AgreeOnBinding(Team& team) {
  if (team.world().launcher != Launcher::kOpenMpi || team.hosts() == 1) return false;
  const MpirunBinding own = KnownBinding();
  const std::vector<int> known = ParseNumbers(team.FirstOf(
      own == MpirunBinding::kDefault ? "" : SerializeNumbers({static_cast<int>(own)})));
  return !known.empty() && AdoptBinding(static_cast<MpirunBinding>(known[0]));
}

}  // namespace doppio
