#pragma once

#include <string_view>

namespace doppio {

// Returns the version, such as "0.1.0 (Doppio)".
std::string_view Version();
// Returns the commit's short hash, with "-dirty" if files had changed, or "unknown" for a build
// outside a checkout.
std::string_view Commit();

}  // namespace doppio
