#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace doppio {

// What a progress bar shows.
struct ProgressLine {
  struct Score {
    std::string name;  // It must be printable.
    double value = 0;
  };

  std::string task;
  int64_t done = 0;
  int64_t total = 0;
  std::optional<double> loss;
  std::optional<double> rate;
  std::string unit;  // The unit of `rate`, such as "images".
  std::optional<double> seconds_left;
  std::optional<Score> score;  // That of the latest test.

  // Returns the line, at most `columns` wide, and in Unicode if `fancy`. To fit, the bar shrinks
  // first, and then figures are dropped.
  std::string Draw(int columns, bool fancy) const;
};

}  // namespace doppio
