#include "observe/time_report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace doppio {
namespace {

// Equal machines differ by a tenth or so, from their neighbours and their clocks.
constexpr double kLeastDelay = 0.2;
constexpr double kPeriodSeconds = 2;
constexpr int kPeriods = 3;

int Percent(double part, double whole) {
  return whole > 0 ? static_cast<int>(std::lround(100 * part / whole)) : 0;
}

// Returns the lower median, so that of two ranks the faster sets the pace.
double Median(std::vector<double> values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

TimeBreakdown& TimeBreakdown::operator+=(const TimeBreakdown& other) {
  total += other.total;
  waiting_for_data += other.waiting_for_data;
  waiting_for_ranks += other.waiting_for_ranks;
  return *this;
}

TimeBreakdown& TimeBreakdown::operator-=(const TimeBreakdown& other) {
  return *this += {-other.total, -other.waiting_for_data, -other.waiting_for_ranks};
}

std::string DescribeSpeed(double count, const std::string& unit,
                          std::span<const TimeBreakdown> sheets, TimingMode mode) {
  TimeBreakdown all;
  for (const TimeBreakdown& sheet : sheets) all += sheet;
  const double rate = sheets[0].total > 0 ? count / sheets[0].total : 0;
  const std::string speed = fmt::format("Speed: {:.{}f} {}/s", rate, rate < 100 ? 2 : 0, unit);
  const int data = Percent(all.waiting_for_data, all.total);
  if (mode == TimingMode::kGpuSumming) {
    return fmt::format("{}; compute and communication at least {}%, waiting for data at most {}%",
                       speed, 100 - data, data);
  }
  const int ranks = std::min(Percent(all.waiting_for_ranks, all.total), 100 - data);
  const bool exact = mode == TimingMode::kCpu;
  return fmt::format("{0}; compute {1}{3}%, waiting for data {2}{4}%, communication {2}{5}%", speed,
                     exact ? "" : "at least ", exact ? "" : "at most ", 100 - data - ranks, data,
                     ranks);
}

std::optional<SlowRank> SlowRankFinder::Add(std::span<const TimeBreakdown> sheets) {
  ranks_.resize(sheets.size());
  for (size_t rank = 0; rank < sheets.size(); ++rank) ranks_[rank].period += sheets[rank];
  return ranks_[0].period.total < kPeriodSeconds ? std::nullopt : ClosePeriod();
}

// What a rank would need if it had no other to wait for, as far as that can be seen.
double SlowRankFinder::OwnTime(const TimeBreakdown& sheet) const {
  if (mode_ == TimingMode::kGpuSumming) return sheet.waiting_for_data;
  return sheet.total - sheet.waiting_for_ranks;
}

std::optional<SlowRank> SlowRankFinder::ClosePeriod() {
  std::vector<double> own;
  std::vector<double> data;
  for (const Record& record : ranks_) {
    own.push_back(OwnTime(record.period));
    data.push_back(record.period.waiting_for_data);
  }
  const double usual = Median(own);
  const double usual_data = Median(data);
  const double seconds = ranks_[0].period.total;

  std::optional<SlowRank> slowest;
  int slow_ranks = 0;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    Record& record = ranks_[rank];
    record.period = {};
    const double excess = own[rank] - usual;
    const double delay = excess / seconds;
    const bool unchanged = (delay >= kLeastDelay) == record.slow;
    record.periods_otherwise = unchanged ? 0 : record.periods_otherwise + 1;
    if (record.periods_otherwise == kPeriods) {
      record = {.slow = !record.slow};
      if (record.slow && (!slowest || delay > slowest->delay)) {
        slowest = {rank, delay, data[rank] - usual_data > excess / 2};
      }
    }
    slow_ranks += record.slow ? 1 : 0;
  }
  if (slowest) slowest->others = slow_ranks - 1;
  return slowest;
}

std::string Describe(const SlowRank& slow, const std::string& host) {
  std::string text = fmt::format(
      "rank {} on {} is persistently slow: it trails the median rank by {}% of a step; {}",
      slow.rank, host, Percent(slow.delay, 1),
      slow.lacks_data ? "it waits for data, so check its disk and the path to its store"
                      : "it computes for longer, so check what else runs there, and its cores");
  if (slow.others > 0) {
    text +=
        fmt::format(" ({} more {} slow)", slow.others, slow.others == 1 ? "rank is" : "ranks are");
  }
  return text;
}

}  // namespace doppio
