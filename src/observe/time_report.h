#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

// What the ranks' timesheets say about a job. Nothing here reads a clock.
namespace doppio {

// The seconds that a rank's training thread spent on a run of steps.
struct TimeBreakdown {
  double total = 0;
  double waiting_for_data = 0;
  double waiting_for_ranks = 0;

  TimeBreakdown& operator+=(const TimeBreakdown& other);
  TimeBreakdown& operator-=(const TimeBreakdown& other);
};

// Where a job computes, which decides what the training thread's waits mean.
enum class TimingMode : uint8_t {
  kCpu,        // The thread itself computes, so each wait is lost time.
  kGpu,        // The GPU may be working while the thread waits.
  kGpuSumming  // The GPU also sums the gradients, which the thread cannot time.
};

// Returns the log line for `count` of `unit`, such as images, that all ranks processed in the times
// of `sheets`, rank 0's first. The line has none of the words that parsers of Caffe's log look for.
std::string DescribeSpeed(double count, const std::string& unit,
                          std::span<const TimeBreakdown> sheets, TimingMode mode);

struct SlowRank {
  int rank = 0;
  double delay = 0;         // Its time beyond the median rank's, as a share of the step.
  bool lacks_data = false;  // Whether most of the delay is waiting for data.
  int others = 0;           // How many other ranks are slow.
};

// Finds ranks that hold the others up for long: by a fifth of the step or more, in three periods in
// a row. A period ends at the first display after two seconds, so no single hiccup counts.
class SlowRankFinder {
 public:
  explicit SlowRankFinder(TimingMode mode) : mode_(mode) {}

  // Takes each rank's time since the last call, and returns a rank that has turned slow, if any. A
  // rank is returned once, and again only if it has kept up for three periods in between. Of
  // several that turn slow together, the slowest is returned.
  std::optional<SlowRank> Add(std::span<const TimeBreakdown> sheets);

 private:
  struct Record {
    TimeBreakdown period;
    bool slow = false;
    int periods_otherwise = 0;  // How many periods in a row have contradicted `slow`.
  };

  double OwnTime(const TimeBreakdown& sheet) const;
  std::optional<SlowRank> ClosePeriod();

  TimingMode mode_;
  std::vector<Record> ranks_;
};

std::string Describe(const SlowRank& slow, const std::string& host);

}  // namespace doppio
