#pragma once

#include <string>
#include <vector>

#include "world/launch_plan.h"

namespace doppio {

// Runs this program with `arguments` as each rank of this node, says which of them failed, and
// restarts them as often as the request allows. Returns 0 if none failed the last time, 128 + N if
// our signal N killed them, and 1 otherwise. Throws Error.
int Launch(const LaunchRequest& request, const std::vector<std::string>& arguments);

}  // namespace doppio
