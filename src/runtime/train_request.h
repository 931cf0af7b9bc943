#pragma once

#include <string>
#include <vector>

#include "runtime/net_choice.h"

namespace doppio {

struct TrainRequest {
  std::vector<std::string> weights;
  std::string snapshot;
  NetChoice choice;
  bool resume = false;  // A snapshot under the solver's prefix comes before those two.
  std::string report_dir;
};
}  // namespace doppio
