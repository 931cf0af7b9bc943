#include "comm/join/binding.h"

#include "comm/team.h"
#include "comm/transport/pack.h"
#include "world/mpirun_binding.h"

namespace doppio {

bool AgreeOnBinding(Team& team) {
  if (team.world().launcher != Launcher::kOpenMpi || team.hosts() == 1) return false;
  const MpirunBinding own = KnownBinding();
  const std::string known = team.FirstOf(own == MpirunBinding::kDefault ? "" : Pack(own));
  return !known.empty() && AdoptBinding(Unpack<MpirunBinding>(known));
}

}  // namespace doppio
