#pragma once

#include <string>
#include <vector>

#include "report/metrics.h"

namespace doppio {

// The seconds that one rank, or all ranks together, spent in training steps.
struct RankTime {
  std::string name;
  double compute = 0;
  double waiting_for_data = 0;
  double communication = 0;
};

struct DrawnLayer {
  std::string name;
  std::string type;
  std::vector<std::string> bottoms;
  std::vector<std::string> tops;
  std::string shape;  // The shape of the first top.
};

// All that a report's page shows of one run. Any part may be empty.
struct RunRecord {
  std::string name;
  std::vector<std::string> facts;  // Such as "4 ranks on 2 hosts".
  Metrics metrics;
  std::vector<RankTime> ranks;
  std::vector<DrawnLayer> layers;
};

}  // namespace doppio
