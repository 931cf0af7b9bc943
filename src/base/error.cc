#include "base/error.h"

#include <fmt/core.h>

namespace doppio {

Error::Error(std::string_view where, std::string_view cause, std::string_view fix)
    : std::runtime_error(
          fmt::format("{}{}error: {}\n  fix: {}", where, where.empty() ? "" : ": ", cause, fix)) {}

Error LayerOrigin::Fault(std::string_view cause, std::string_view fix) const {
  return {where, fmt::format("layer \"{}\" ({}): {}", name, type, cause), fix};
}

}  // namespace doppio
