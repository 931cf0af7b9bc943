#include "observe/profile.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <string_view>

#include "observe/work.h"

namespace doppio {
namespace {

constexpr double kGiga = 1e9;

// One step, or the sum of several.
struct Row {
  std::string_view op;
  std::string_view algorithm;
  int steps = 0;
  double ms = 0;
  double flops = 0;
  double bytes = 0;

  void Add(const Row& other) {
    steps += other.steps;
    ms += other.ms;
    flops += other.flops;
    bytes += other.bytes;
  }
};

double RoundsOf(const Plan& plan, int step) {
  for (const Plan::Loop& loop : plan.loops) {
    if (step >= loop.begin && step < loop.end) return static_cast<double>(loop.count);
  }
  return 1;
}

// What a step in a loop writes is whole only when the loop ends.
int StepsUntilDone(const Plan& plan, int step) {
  for (const Plan::Loop& loop : plan.loops) {
    if (step >= loop.begin && step < loop.end) return loop.end;
  }
  return step + 1;
}

Row RowOf(const Plan& plan, int step, double ms) {
  const Node& node = plan.node(step);
  const double rounds = RoundsOf(plan, step);
  return {.op = node.name(),
          .algorithm = plan.steps[step].kernel.algorithm,
          .steps = 1,
          .ms = ms,
          .flops = rounds * FlopsOf(plan.graph, node),
          .bytes = rounds * BytesMovedBy(plan.graph, node)};
}

// Sums the steps by op and algorithm, the slowest first.
std::vector<Row> SumsByKernel(const std::vector<Row>& steps) {
  std::vector<Row> sums;
  for (const Row& step : steps) {
    const auto sum = std::ranges::find_if(
        sums, [&](const Row& row) { return row.op == step.op && row.algorithm == step.algorithm; });
    if (sum == sums.end()) {
      sums.push_back(step);
    } else {
      sum->Add(step);
    }
  }
  std::ranges::stable_sort(sums, std::greater(), &Row::ms);
  return sums;
}

// Formats a rate as in "  81.5 GFLOP/s  64%", or as many blanks if there is no rate. A `peak` of 0
// means that it is not known.
std::string RateText(double amount, double ms, std::string_view unit, double peak) {
  const double rate = ms > 0 ? amount / ms * 1e3 : 0;
  std::string text = fmt::format("{:8.1f} {}", rate / kGiga, unit);
  if (peak > 0) text += fmt::format(" {:3.0f}%", 100 * rate / peak);
  return rate > 0 ? text : std::string(text.size(), ' ');
}

}  // namespace

std::vector<std::string> Profile(const Plan& plan, const RunTimes& times,
                                 const std::optional<PeakRates>& peak) {
  std::vector<Row> steps;
  Row whole{.op = "All", .ms = times.data_ms};
  for (int step = 0; step < plan.size(); ++step) {
    whole.Add(steps.emplace_back(RowOf(plan, step, times.step_ms[step])));
  }
  const PeakRates best = peak.value_or(PeakRates{});
  const auto line = [&](const std::string& lead, const Row& row, const std::string& tail) {
    std::string text =
        fmt::format("{:>4} {:10.3f} ms  {:22} {:12} {:5.1f}% {} {}  {}", lead, row.ms, row.op,
                    row.algorithm, whole.ms > 0 ? 100 * row.ms / whole.ms : 0,
                    RateText(row.flops, row.ms, "GFLOP/s", best.flops),
                    RateText(row.bytes, row.ms, "GB/s", best.bytes_per_second), tail);
    return text.erase(text.find_last_not_of(' ') + 1);
  };
  const auto sum_line = [&](const Row& row) {
    return line(row.steps > 0 ? fmt::format("{}x", row.steps) : "", row, "");
  };

  std::vector<std::string> lines;
  if (peak) {
    lines.push_back(fmt::format("Measured peak: {:.1f} GFLOP/s, {:.1f} GB/s", best.flops / kGiga,
                                best.bytes_per_second / kGiga));
  }
  lines.emplace_back("Average time per step of the Plan: ");
  for (int step = 0; step < plan.size(); ++step) {
    lines.push_back(
        line(std::to_string(step), steps[step], LayerNames(plan.graph, plan.node(step))));
  }
  lines.emplace_back("Average time per op and algorithm: ");
  for (const Row& sum : SumsByKernel(steps)) lines.push_back(sum_line(sum));
  lines.push_back(sum_line({.op = "Waiting for data", .ms = times.data_ms}));
  lines.push_back(sum_line(whole));
  return lines;
}

std::vector<std::string> ProfileBuckets(const Plan& plan, const RunTimes& times) {
  std::vector<double> end_ms(plan.size());
  std::inclusive_scan(times.step_ms.begin(), times.step_ms.end(), end_ms.begin(), std::plus(),
                      times.data_ms);
  std::vector<std::string> lines;
  for (const auto& [range, step] : plan.buckets) {
    const std::string layers = LayerNames(plan.graph, plan.node(step));
    lines.push_back(fmt::format("Bucket {}: {} bytes, ready at {:.3f} ms{}", lines.size(),
                                range.count * sizeof(float), end_ms[StepsUntilDone(plan, step) - 1],
                                layers.empty() ? "" : ", after " + layers));
  }
  return lines;
}

}  // namespace doppio
