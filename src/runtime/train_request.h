#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/net_choice.h"

namespace doppio {

struct TrainRequest {
  std::vector<std::string> weights;
  std::string snapshot;
  NetChoice choice;
  // If set, a snapshot under the solver's prefix takes priority over `weights` and `snapshot`.
  bool resume = false;
  std::string report_dir;
  std::optional<uint64_t> seed;  // For a new run whose solver has no random_seed.
};
}  // namespace doppio
