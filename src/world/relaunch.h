#pragma once

#include <string>
#include <vector>

namespace doppio {

// Replaces this process by this program, with `first` before its arguments. Returns, with errno
// set, only if it cannot.
void ExecuteSelf(const std::vector<std::string>& first);

// Replaces this process by `caffe launch`, which starts that many ranks of it on this host. Throws
// Error.
[[noreturn]] void RelaunchAsRanks(int ranks);

}  // namespace doppio
