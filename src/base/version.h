#pragma once

#include <string_view>

namespace doppio {

// Such as "0.1.0 (Doppio)".
std::string_view Version();
// The abbreviated hash, with "-dirty" if files had changed; or "unknown" outside a checkout.
std::string_view Commit();

}  // namespace doppio
