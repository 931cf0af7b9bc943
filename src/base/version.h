#pragma once

#include <string_view>

namespace doppio {

// Such as "0.1.0 (Doppio)".
std::string_view Version();

}  // namespace doppio
