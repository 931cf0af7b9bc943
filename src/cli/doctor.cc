#include "cli/doctor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "base/version.h"
#include "comm/control.h"
#include "comm/liveness/link_survey.h"
#include "comm/team.h"
#include "device/gpu.h"

namespace doppio {
namespace {

using Row = std::vector<std::string>;

void Print(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

void PrintTable(const std::vector<Row>& rows) { Print(AlignColumns(rows, "<")); }

std::string CountGpus() {
  try {
    return std::to_string(LoadGpuBackend().list().size());
  } catch (const Error&) {
    return "0";
  }
}

// Returns the host of each rank, on rank 0.
std::vector<std::string> ListRanks(Team& team, const Device& device) {
  const TransportInfo& transport = team.transport();
  Row own = {
      std::to_string(team.rank()), team.world().host,      transport.interface, transport.address,
      transport.library,           std::string(Version()), CountGpus(),         device.Describe()};
  std::ranges::replace(own, std::string(), std::string("-"));
  std::vector<Row> rows = {
      {"rank", "host", "interface", "address", "library", "version", "GPUs", "device"}};
  std::vector<std::string> hosts;
  for (const std::string& text : team.Gather(SerializeTexts(own))) {
    hosts.push_back(rows.emplace_back(ParseTexts(text))[1]);
  }
  if (team.rank() == 0) PrintTable(rows);
  return hosts;
}

std::string Milliseconds(double seconds) { return fmt::format("{:.3f} ms", seconds * 1e3); }

std::string Megabits(double bytes_per_second) {
  const double megabits = bytes_per_second * 8e-6;
  return fmt::format("{:.{}f} Mbit/s", megabits, megabits < 100 ? 1 : 0);
}

std::string Figures(const Link& link) {
  return fmt::format("{}, latency {}", Megabits(link.rate), Milliseconds(link.latency));
}

void PrintLinks(const LinkSurvey& survey, const std::vector<std::string>& hosts) {
  if (survey.links.empty()) return;
  // Beyond the pairs of 16 hosts, the slowest are enough.
  constexpr size_t kMostRows = 120;
  std::vector<Link> shown = survey.links;
  if (shown.size() > kMostRows) {
    std::ranges::sort(shown, {}, &Link::rate);
    shown.resize(kMostRows);
  }
  std::vector<Row> rows = {{"between", "and", "latency", "bandwidth"}};
  for (const Link& link : shown) {
    rows.push_back(
        {hosts[link.one], hosts[link.other], Milliseconds(link.latency), Megabits(link.rate)});
  }
  PrintTable(rows);
  Print(fmt::format("Typical link: {}", Figures(TypicalOf(survey.links))));
  Print(fmt::format("Slowest link: {}", Figures(std::ranges::min(survey.links, {}, &Link::rate))));
}

// Describes the slow links, or returns "" if there are none.
std::string DescribeSlowLinks(const LinkSurvey& survey, const std::vector<std::string>& hosts) {
  if (survey.slow.empty()) return "";
  std::string text = fmt::format("a typical link has {}, but these are far slower:",
                                 Figures(TypicalOf(survey.links)));
  for (const Link& link : survey.slow) {
    text += fmt::format("\n    {} (rank {}) and {} (rank {}): {}", hosts[link.one], link.one,
                        hosts[link.other], link.other, Figures(link));
  }
  if (survey.unconfirmed > 0) text += fmt::format("\n    and perhaps {} more", survey.unconfirmed);
  return text;
}

// Small whole numbers, which floats add exactly in any order. They differ from rank to rank and
// from place to place, so that a part that is lost, doubled or misplaced shows.
class TestPattern {
 public:
  explicit TestPattern(const Team& team) : rank_(team.rank()) {
    for (int rank = 0; rank < kPeriod; ++rank) {
      const int like_it = (team.size() - rank + kPeriod - 1) / kPeriod;
      for (int i = 0; i < kPeriod; ++i) sums_.at(i) += static_cast<float>(like_it) * Value(rank, i);
    }
  }

  void Fill(std::span<float> values) const {
    for (size_t i = 0; i < values.size(); ++i) values[i] = Value(rank_, i);
  }

  void Check(std::span<const float> sums, const std::string& reducer) const {
    for (size_t i = 0; i < sums.size(); ++i) {
      if (sums[i] == sums_.at(i % kPeriod)) continue;
      throw Error("",
                  fmt::format("the all-reduce by {} gave {} for element {}, whose sum is {}",
                              reducer, sums[i], i, sums_.at(i % kPeriod)),
                  "test this host's memory and network adapter, and try another --reduce");
    }
  }

 private:
  static constexpr int kPeriod = 127;

  static float Value(int rank, size_t index) {
    return static_cast<float>(1 + (rank + index) % kPeriod);
  }

  int rank_;
  std::array<float, kPeriod> sums_{};
};

// Returns the median time of an all-reduce in seconds, from a common start until the last rank has
// its sums.
double TimeAllReduce(Team& team, std::span<float> values, const std::string& reducer) {
  constexpr int kRuns = 5;
  const TestPattern pattern(team);
  std::vector<double> times;
  for (int run = 0; run <= kRuns; ++run) {
    pattern.Fill(values);
    team.Barrier();
    const auto start = std::chrono::steady_clock::now();
    team.exchange().StartSum(values, 0, nullptr);
    team.exchange().WaitForSums();
    team.Barrier();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    pattern.Check(values, reducer);
    if (run > 0) times.push_back(time.count());  // The first run is warm-up.
  }
  std::ranges::sort(times);
  return times[kRuns / 2];
}

void ExamineAllReduce(Team& team, const DoctorRequest& request) {
  const std::string reducer = team.UseReduceMethod(request.reduce);
  const int64_t bytes = int64_t{request.megabytes} * 1'000'000;
  const std::shared_ptr<Buffer> memory = team.exchange().AllocateGradients(bytes);
  const double seconds =
      TimeAllReduce(team, memory->As<float>().first(bytes / sizeof(float)), reducer);
  if (team.rank() != 0) return;
  // The least that each host must send, and receive, whatever the method.
  const double sent = 2.0 * static_cast<double>(bytes) * (team.hosts() - 1) / team.hosts();
  Print(fmt::format(
      "All-reduce of {} MB by {}: {:.1f} ms, {}", request.megabytes, reducer, seconds * 1e3,
      team.hosts() == 1 ? "within one host" : Megabits(sent / seconds) + " on each host's link"));
}

}  // namespace

void Examine(Team& team, const Device& device, const DoctorRequest& request) {
  const std::vector<std::string> hosts = ListRanks(team, device);
  const LinkSurvey survey = SurveyLinks(team, request.slow_ratio);
  PrintLinks(survey, hosts);
  if (team.size() > 1) ExamineAllReduce(team, request);
  const std::string slow = team.FirstOf(DescribeSlowLinks(survey, hosts));
  if (!slow.empty()) {
    throw Error("", slow,
                "check those hosts' cables, ports and --interface; if the network is built so, add "
                "--slow_ratio=0");
  }
  if (team.rank() == 0) Print("net health status: Success");
}

void PrintFault(const std::string& reason) { Print("net health status: Fault\n" + reason); }

}  // namespace doppio
