#include "observe/critical_path.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

namespace doppio {
namespace {

struct PathCost {
  double work_ms = 0;  // Of all threads together.
  double path_ms = 0;  // The serial time, plus the longest thread of each parallel region.
  int64_t barriers = 0;

  void operator+=(const PathCost& other) {
    work_ms += other.work_ms;
    path_ms += other.path_ms;
    barriers += other.barriers;
  }
};

// Takes each thread's least time over the runs, since the longest of many single times would mostly
// show the worst interruption. Runs that made other regions than the last one are left out.
PathCost CostOfStep(const std::vector<std::vector<ThreadTimes>>& runs, int step) {
  const auto& regions = runs.back()[step].regions;
  const auto least = [&](auto time_of) {
    double ms = time_of(runs.back()[step]);
    for (const std::vector<ThreadTimes>& run : runs) {
      if (run[step].regions.size() == regions.size()) ms = std::min(ms, time_of(run[step]));
    }
    return ms;
  };
  const double serial_ms = least([](const ThreadTimes& times) { return times.serial_ms; });
  PathCost cost{serial_ms, serial_ms, std::ssize(regions)};
  for (size_t region = 0; region < regions.size(); ++region) {
    double longest_ms = 0;
    for (size_t thread = 0; thread < regions[region].size(); ++thread) {
      const double ms =
          least([&](const ThreadTimes& times) { return times.regions[region][thread]; });
      cost.work_ms += ms;
      longest_ms = std::max(longest_ms, ms);
    }
    cost.path_ms += longest_ms;
  }
  return cost;
}

double BusyThreads(const PathCost& cost) {
  return cost.path_ms > 0 ? cost.work_ms / cost.path_ms : 1;
}

std::string CostLine(const PathCost& cost, const std::string& what) {
  return fmt::format("{:10.3f} ms path {:10.3f} ms work {:5.1f} busy {:4} barriers  {}",
                     cost.path_ms, cost.work_ms, BusyThreads(cost), cost.barriers, what);
}

}  // namespace

std::vector<std::string> CriticalPathLines(const Plan& plan,
                                           const std::vector<std::vector<ThreadTimes>>& runs) {
  std::vector<std::string> lines = {"Critical path by step of the Plan: "};
  std::map<std::string, PathCost> by_kernel;
  PathCost whole;
  auto loop = plan.loops.begin();
  for (int step = 0, end = 0; step < plan.size(); step = end) {
    const Node& node = plan.node(step);
    std::string kernel = fmt::format("{} {}", node.name(), plan.steps[step].kernel.algorithm);
    std::string what = fmt::format("{} {} {}", step, kernel, LayerNames(plan.graph, node));
    end = step + 1;
    if (loop != plan.loops.end() && loop->begin == step) {
      kernel = "Steps in slices";
      what = fmt::format("{} to {} in {} slices", step, loop->end - 1, loop->count);
      end = (loop++)->end;
    }
    PathCost cost;
    for (int inner = step; inner < end; ++inner) cost += CostOfStep(runs, inner);
    lines.push_back(CostLine(cost, what));
    by_kernel[kernel] += cost;
    whole += cost;
  }
  std::vector<std::pair<std::string, PathCost>> sums(by_kernel.begin(), by_kernel.end());
  std::ranges::stable_sort(sums, {}, [](const auto& sum) { return -sum.second.path_ms; });
  lines.emplace_back("Critical path by kernel: ");
  for (const auto& [kernel, cost] : sums) lines.push_back(CostLine(cost, kernel));
  lines.push_back(fmt::format(
      "Critical path: {:.3f} ms of {:.3f} ms of work, so {:.1f} threads are busy; {} barriers",
      whole.path_ms, whole.work_ms, BusyThreads(whole), whole.barriers));
  return lines;
}

}  // namespace doppio
