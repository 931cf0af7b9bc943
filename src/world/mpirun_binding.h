#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "world/open_mpi.h"
#include "world/topology.h"

// Whether Open MPI bound this rank on request. Open MPI 5 keeps its flags out of the ranks'
// variables, so only the ranks on mpirun's own host can tell, and the others must ask them.
namespace doppio {

enum class MpirunBinding : uint8_t {
  kDefault,
  kChosen,
  kSharedList,  // All ranks of a host are confined to one list of CPUs.
};

// What the words of mpirun's command line ask for.
MpirunBinding BindingInFlags(const std::vector<std::string>& words);
MpirunBinding BindingInSettings(const OpenMpiSettings& settings);

// What this rank knows: from Open MPI's settings, its launcher's command line, or AdoptBinding.
MpirunBinding KnownBinding();

// Notes where mpirun has bound this rank, before that is replaced. The note outlasts an exec.
void RememberBinding(const Cpus& cpus);

// Takes what another rank knows. Returns whether this rank had replaced a binding that was chosen,
// to which the calling thread has then returned.
bool AdoptBinding(MpirunBinding binding);

}  // namespace doppio
