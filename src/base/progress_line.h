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
  std::string unit;  // Of the rate, such as "images".
  std::optional<double> seconds_left;

  // At most `columns` wide, with `fancy` in Unicode. The bar shrinks first, and then parts go.
  std::string Draw(int columns, bool fancy) const;
};

}  // namespace doppio
