#pragma once

#include <string>
#include <vector>

#include "report/metrics.h"

namespace doppio {

struct Curve {
  std::string label;
  const Metrics::Values* values = nullptr;
  int color = 0;  // The page's style has the classes c0 to c7.
  bool dashed = false;
  const Metrics::Values::value_type* best = nullptr;  // One of `values` to mark, if any.
};

// Returns a <figure> with the curves over iterations `first` to `last`, and a legend that gives
// their last values. Its size does not grow with their length. Requires: each curve has a value.
std::string Chart(const std::string& title, const std::vector<Curve>& curves, int64_t first,
                  int64_t last);

}  // namespace doppio
