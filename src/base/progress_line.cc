#include "base/progress_line.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "base/text.h"

namespace doppio {
namespace {

constexpr int kShortestBar = 8;
constexpr int kLongestBar = 40;

std::string BarOf(double share, int cells, bool fancy) {
  const int full = static_cast<int>(share * cells);
  std::string bar = " ";
  for (int cell = 0; cell < cells; ++cell) {
    bar += cell < full ? (fancy ? "\u2588" : "#") : (fancy ? "\u2591" : "-");
  }
  return bar;
}

}  // namespace

std::string ProgressLine::Draw(int columns, bool fancy) const {
  const double share = total > 0 ? std::clamp(static_cast<double>(done) / total, 0.0, 1.0) : 1;
  const std::string last = std::to_string(total);
  // Each figure has a fixed width, so that the line stands still. They are listed in the order in
  // which they are dropped.
  std::string count = fmt::format("  {:>{}}/{}", done, last.size(), last);
  std::string speed =
      rate ? fmt::format("  {:>7} {}/s",
                         *rate < 100 ? fmt::format("{:.1f}", *rate) : Grouped(*rate), unit)
           : "";
  std::string mean_loss = loss ? fmt::format("  loss {:<#6.4g}", *loss) : "";
  std::string left = seconds_left ? fmt::format("  {:>5} left", ClockTime(*seconds_left)) : "";
  const auto scored = [&](std::string_view name) {
    return score ? fmt::format("  {} {:<#6.4g}", name, score->value) : "";
  };
  std::string test = scored(score ? score->name : "");

  const auto figures = [&] {
    return fmt::format(" {:>3}%{}{}{}{}{}", static_cast<int>(100 * share), count, mean_loss, test,
                       speed, left);
  };
  const auto room = [&] { return columns - static_cast<int>(task.size() + figures().size()); };
  // So that 80 columns hold both a score and a bar.
  if (score && room() <= kShortestBar) count.clear();
  if (score && room() <= kShortestBar) test = scored("test");
  for (std::string* part : {&count, &speed, &mean_loss, &left, &test}) {
    if (room() < 0) part->clear();
  }
  if (room() <= kShortestBar) return (task + figures()).substr(0, std::max(columns, 0));
  return task + BarOf(share, std::min(room() - 1, kLongestBar), fancy) + figures();
}

}  // namespace doppio
