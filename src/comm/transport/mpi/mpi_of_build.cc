#include "comm/transport/mpi/mpi_of_build.h"

#include <mpi.h>

namespace doppio {

bool IsBuiltForOpenMpi() {
#ifdef OPEN_MPI
  return true;
#else
  return false;
#endif
}

std::string MpiOfBuild() {
#ifdef OPEN_MPI
  return "Open MPI " + std::to_string(OMPI_MAJOR_VERSION) + "." +
         std::to_string(OMPI_MINOR_VERSION) + "." + std::to_string(OMPI_RELEASE_VERSION);
#elif defined(MPICH_VERSION)
  return "MPICH " MPICH_VERSION;
#else
  return "MPI";
#endif
}

}  // namespace doppio
