#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace doppio {

// What a progress bar shows.
struct ProgressLine {
  std::string task;
  int64_t done = 0;
  int64_t total = 0;
  std::optional<double> loss;
  std::optional<double> rate;
  std::string unit;  // The unit of `rate`, such as "images".
  std::optional<double> seconds_left;

  // Returns the line, at most `columns` wide, and in Unicode if `fancy`. To fit, the bar shrinks
  // first, and then figures are dropped.
  std::string Draw(int columns, bool fancy) const;
};

}  // namespace doppio
