#pragma once

#include <string>

// What the headers of the MPI that Doppio was built against say. These calls load no MPI.
namespace doppio {

bool IsBuiltForOpenMpi();
// Such as "Open MPI 4.1.4".
std::string MpiOfBuild();

}  // namespace doppio
