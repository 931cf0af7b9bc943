#include "observe/time_report.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "base/random.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::IsEmpty;
using testing::SizeIs;

TEST(Speed, GivesTheMeanShares) {
  const std::vector<TimeBreakdown> sheets = {{4, 0.8, 0.4}, {4, 0, 1.2}};
  EXPECT_EQ(DescribeSpeed(1000, "images", sheets, TimingMode::kCpu),
            "Speed: 250 images/s; compute 70%, waiting for data 10%, communication 20%");
  EXPECT_EQ(DescribeSpeed(10, "batches", sheets, TimingMode::kGpu),
            "Speed: 2.50 batches/s; compute at least 70%, waiting for data at most 10%, "
            "communication at most 20%");
  EXPECT_EQ(DescribeSpeed(1000, "images", sheets, TimingMode::kGpuSumming),
            "Speed: 250 images/s; compute and communication at least 90%, waiting for data at "
            "most 10%");
  EXPECT_EQ(DescribeSpeed(1, "images", std::vector<TimeBreakdown>(1), TimingMode::kCpu),
            "Speed: 0.00 images/s; compute 100%, waiting for data 0%, communication 0%");
}

// Ranks that take these seconds, wait for the last of them, and then for the network.
std::vector<TimeBreakdown> Sheets(const std::vector<double>& compute, std::vector<double> data = {},
                                  double network = 0) {
  data.resize(compute.size());
  double total = 0;
  for (size_t i = 0; i < data.size(); ++i) total = std::max(total, compute[i] + data[i] + network);
  std::vector<TimeBreakdown> sheets(data.size());
  for (size_t i = 0; i < data.size(); ++i) {
    sheets[i] = {total, data[i], total - compute[i] - data[i]};
  }
  return sheets;
}

// The warnings of that many displays, each after its display's number.
std::vector<std::string> Warnings(SlowRankFinder& finder, int displays,
                                  const std::vector<TimeBreakdown>& sheets) {
  std::vector<std::string> warnings;
  for (int display = 1; display <= displays; ++display) {
    if (const auto slow = finder.Add(sheets)) {
      warnings.push_back(std::to_string(display) + ": " + Describe(*slow, "node7"));
    }
  }
  return warnings;
}

TEST(SlowRanks, AreNamedOnceWithTheCause) {
  const struct {
    const char* why;
    std::vector<TimeBreakdown> sheets;
    const char* warning;
    TimingMode mode = TimingMode::kCpu;
  } kCases[] = {
      {"one of two", Sheets({3, 4}), "^3: rank 1 on node7 .* by 25% of a step; it computes[^(]*$"},
      {"rank 0", Sheets({6, 3, 3}), "^3: rank 0 .* by 50% "},
      {"a slow disk", Sheets({3, 3, 3}, {0, 0, 2}), "^3: rank 2 .* 40% .* it waits for data"},
      {"all wait for data alike", Sheets({3, 6, 3}, {4, 4, 4}), "^3: rank 1 .* it computes"},
      {"a host's two ranks", Sheets({3, 3, 5, 6}), "^3: rank 3 .*1 more rank is slow"},
      {"displays that are short", Sheets({0.125, 0.25}), "^24: rank 1 "},
      {"NCCL hides the others' waits",
       {{5, 0, 0}, {5, 2, 0}},
       "^3: rank 1 .* it waits for data",
       TimingMode::kGpuSumming},
  };
  for (const auto& [why, sheets, warning, mode] : kCases) {
    SlowRankFinder finder(mode);
    EXPECT_THAT(Warnings(finder, 100, sheets), ElementsAre(ContainsRegex(warning))) << why;
  }
}

TEST(SlowRanks, AreNotSeenWhereThereAreNone) {
  const struct {
    const char* why;
    std::vector<TimeBreakdown> sheets;
  } kCases[] = {
      {"one rank", Sheets({3}, {9})},
      {"a sixth slower", Sheets({3, 3.5})},
      {"one is faster than the rest", Sheets({1, 3, 3, 3})},
      {"a slow network, beside which it hardly matters", Sheets({1, 2}, {}, 20)},
      {"all have slow disks", Sheets({1, 1}, {5, 5})},
  };
  for (const auto& [why, sheets] : kCases) {
    SlowRankFinder finder(TimingMode::kCpu);
    EXPECT_THAT(Warnings(finder, 100, sheets), IsEmpty()) << why;
  }
}

TEST(SlowRanks, MustStaySlowAndThenRecoverBeforeTheyAreNamedAgain) {
  SlowRankFinder finder(TimingMode::kCpu);
  const auto slow = Sheets({3, 9});
  const auto even = Sheets({3, 3});
  for (int hiccup = 0; hiccup < 5; ++hiccup) {
    EXPECT_THAT(Warnings(finder, 2, slow), IsEmpty());
    EXPECT_THAT(Warnings(finder, 1, even), IsEmpty());
  }
  EXPECT_THAT(Warnings(finder, 3, slow), SizeIs(1));
  EXPECT_THAT(Warnings(finder, 2, even), IsEmpty());
  EXPECT_THAT(Warnings(finder, 9, slow), IsEmpty());
  EXPECT_THAT(Warnings(finder, 3, even), IsEmpty());
  EXPECT_THAT(Warnings(finder, 3, slow), SizeIs(1));
}

TEST(SlowRanks, AreNotMadeOfNoiseInALargeJob) {
  SlowRankFinder finder(TimingMode::kCpu);
  std::vector<double> compute(1024);
  uint64_t draws = 0;
  for (int display = 0; display < 200; ++display) {
    for (double& seconds : compute) seconds = 10 + RandomStream(1).Normal(draws++);
    ASSERT_FALSE(finder.Add(Sheets(compute))) << display;
  }
}

TEST(Speed, IsLoggedAtEachDisplayAfterCaffesLines) {
  for (const int ranks : {1, 2}) {
    const std::string log = TinyJob().Train("job", "display: 2", ranks);
    EXPECT_THAT(NumbersAfter(log, "] Speed: "), testing::AllOf(SizeIs(3), Each(Gt(0))));
    EXPECT_THAT(log, ContainsRegex("Iteration 4, lr = [^\n]*\n[^\n]*] Speed: [0-9.]+ images/s; "));
  }
}

}  // namespace
}  // namespace doppio::test
