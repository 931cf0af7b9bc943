#pragma once

#include <string>
#include <vector>

namespace doppio {

// Replaces this process by `launcher`, if any, followed by this program and its arguments. Returns,
// with errno set, only if it cannot.
void ExecuteSelf(const std::vector<std::string>& launcher);

// Replaces this process by mpirun, which starts that many ranks of it on this host. Throws Error.
[[noreturn]] void RelaunchUnderMpirun(int ranks);

}  // namespace doppio
