// One rank of a test job, with the main that a program is meant to have.
//   team_driver sums                      checks every collective, and prints a hash of the sums
//   team_driver fail METHOD MOMENT RANKS  the listed ranks throw at that moment
//   team_driver stuck RANK                that rank never answers, and rank 2 throws
//   team_driver mismatch | leave          rank 1 sums another size, or leaves early
//   team_driver signal NUMBER RANK        that rank raises the signal in the midst of a step
//   team_driver overlap                   a sum must arrive while nobody waits for it
//   team_driver starve RANK               that rank waits for data that never come
//   team_driver standstill RANK           all wait for good, and that rank for its GPU
//   team_driver slow                      rank 1 takes far longer than the timeout, but lives
//   team_driver regroup                   the last rank dies, and the others form ever new teams
//   team_driver requests                  checks that any rank's requests reach all at one call
// TEST_HOSTS=s/a,s/b,t/c,... gives each rank a switch and a host to pretend.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <iterator>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/buffer.h"
#include "base/logging.h"
#include "base/progress.h"
#include "base/random.h"
#include "base/text.h"
#include "comm/reduce_options.h"
#include "comm/team.h"

namespace doppio {
namespace {

using namespace std::chrono_literals;

constexpr auto kShortTimeout = 1000ms;

void Require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(fmt::format("wrong: {}", what));
}

float Term(int rank, size_t index) { return RandomStream(rank).Uniform(index) / 3; }

// Empty, tiny, odd, longer than any message or batch, and then hundreds of 64 bytes.
std::vector<size_t> BucketSizes() {
  std::vector<size_t> sizes = {0, 1, 3, 1025, 0, 600'001};
  sizes.resize(sizes.size() + 200, 16);
  return sizes;
}

// Returns a hash of the sums' bits.
uint64_t CheckSums(Team& team, ReduceMethod method, const std::vector<float>& terms,
                   const std::vector<float>& in_rank_order) {
  const bool exact =
      team.UseReduceMethod({method}) == "shared" && std::getenv("TEST_NO_SHARING") == nullptr;
  // Every other rank's are where the host's ranks can add them in place.
  const auto bytes = static_cast<int64_t>(std::span(terms).size_bytes());
  const std::shared_ptr<Buffer> memory =
      team.rank() % 2 ? std::make_shared<Buffer>(bytes) : team.exchange().AllocateGradients(bytes);
  const std::span<float> values = memory->As<float>();
  std::ranges::copy(terms, values.begin());
  std::span<float> rest = values;
  for (const size_t size : BucketSizes()) {
    team.exchange().StartSum(rest.first(size), 0, nullptr);
    rest = rest.subspan(size);
  }
  team.exchange().WaitForSums();
  uint64_t hash = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    Require(std::abs(values[i] - in_rank_order[i]) <= (exact ? 0 : 1e-6), "a sum");
    hash = hash * 1'000'003 + std::bit_cast<uint32_t>(values[i]);
  }
  return hash;
}

void CheckOtherCollectives(Team& team) {
  std::vector<float> queued = {1};
  std::vector<double> doubles = {1, 0x1p-40 * team.rank(), -2};
  team.exchange().StartSum(queued, 0, nullptr);
  team.Sum(doubles);
  const double size = team.size();
  Require(queued[0] == size, "a sum queued before another collective");
  Require(doubles == std::vector{size, 0x1p-41 * size * (size - 1), -2 * size}, "doubles");
  team.Sum({});

  for (const std::string& sent : {std::string(), std::string(2'500'001, 'x') + "end"}) {
    std::string text = team.rank() == 0 ? sent : "something else";
    team.Broadcast(text);
    Require(text == sent, "a broadcast");
  }

  const auto text_of = [](int rank) { return std::string(5 * rank, rank % 2 ? '\x80' : '\0'); };
  const std::vector<std::string> texts = team.Gather(text_of(team.rank()));
  for (int rank = 0; rank < team.size(); ++rank) {
    Require(team.rank() != 0 || texts.at(rank) == text_of(rank), "a text");
  }
  const auto reverse = [](const std::vector<std::string>& all) {
    return std::vector(all.rbegin(), all.rend());
  };
  Require(team.Negotiate(text_of(team.rank()), reverse) == text_of(team.size() - 1 - team.rank()),
          "a reply");
  Require(team.FirstOf(text_of(team.rank())) == text_of(team.size() > 1 ? 1 : 0), "the first text");
}

void CheckCollectives(Team& team) {
  std::vector<float> terms;
  for (const size_t size : BucketSizes()) terms.resize(terms.size() + size);
  std::vector<float> in_rank_order(terms.size());
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i] = Term(team.rank(), i);
    for (int rank = 0; rank < team.size(); ++rank) in_rank_order[i] += Term(rank, i);
  }
  std::string hashes;
  for (const char* name : {"auto", "root", "allreduce", "ring", "hierarchical"}) {
    hashes += fmt::format(" {}", CheckSums(team, ParseReduceMethod(name), terms, in_rank_order));
  }
  CheckOtherCollectives(team);
  fmt::print("hashes{}\n", hashes);
  const std::string method = team.UseReduceMethod({});
  for (const std::string& line : team.Describe()) fmt::print("{}; {}\n", line, method);
}

void CheckOverlap(Team& team) {
  const std::shared_ptr<Buffer> memory = team.exchange().AllocateGradients(1 << 20);
  const std::span<float> values = memory->As<float>();
  std::ranges::fill(values, 1.0F);
  team.exchange().StartSum(values, 0, nullptr);
  while (std::atomic_ref(values.back()) != static_cast<float>(team.size())) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  team.exchange().WaitForSums();
  fmt::print("arrived\n");
}

// A few steps of a job. Its memory is unmapped by unwinding, so that any later use is a crash.
void FailAt(Team& team, std::string_view moment, const std::vector<std::string>& ranks,
            int signal = 0) {
  const auto reach = [&](std::string_view here) {
    if (here != moment || std::ranges::count(ranks, std::to_string(team.rank())) == 0) return;
    if (signal != 0 && std::raise(signal) == 0) return;
    team.exchange().Abandon();
    throw std::runtime_error(fmt::format("fault on rank {}", team.rank()));
  };
  reach("start");
  const Buffer gradients(4 << 20);
  team.Broadcast(gradients.As<std::byte>());
  reach("broadcast");
  for (int step = 0; step < 3; ++step) {
    team.exchange().StartSum(gradients.As<float>().first(500'000), 0, nullptr);
    if (step == 1) reach("queued");
    team.exchange().StartSum(gradients.As<float>().subspan(500'000), 0, nullptr);
    team.exchange().WaitForSums();
    if (step == 1) reach("summed");
  }
  reach("end");
}

// Stays in the eighth iteration, without a sign of progress, until the job ends.
void Await(Team& team, Awaited awaited) {
  const PhaseScope phase(Phase::kTraining);
  NoteIteration(7);
  const AwaitScope awaiting(awaited);
  while (true) {
    if (awaited != Awaited::kData) team.exchange().Poll();
    std::this_thread::sleep_for(10ms);
  }
}

void BeSlow() {
  for (const Phase phase : {Phase::kSnapshotting, Phase::kTraining}) {
    const PhaseScope scope(phase);
    for (auto spent = 0ms; spent < kShortTimeout * 3 / 2; spent += 10ms) {
      if (phase == Phase::kTraining) NoteProgress();
      std::this_thread::sleep_for(10ms);
    }
  }
}

void CheckRequests(Team& team) {
  const int all = (1 << team.size()) - 1;
  team.requests() |= 1 << team.rank();
  Require(team.TakeRequests() == all, "requests without a collective");
  Require(team.TakeRequests() == 0, "requests that were taken");
  if (team.rank() == 1) team.requests() |= 0x80;
  std::vector<float> values = {1};
  team.exchange().StartSum(values, 0, nullptr);
  team.exchange().WaitForSums();
  if (team.rank() == 2) team.requests() |= 1;
  Require(team.TakeRequests() == 0x80, "requests that came with a sum");
  Require(team.TakeRequests() == 1, "a request after the sum");
}

void Run(Team& team, const std::vector<std::string>& args) {
  if (args[0] == "sums") {
    CheckCollectives(team);
  } else if (args[0] == "fail") {
    team.UseReduceMethod({ParseReduceMethod(args[1])});
    FailAt(team, args[2], Split(args[3], ','));
  } else if (args[0] == "stuck") {
    if (std::to_string(team.rank()) == args[1]) pause();
    FailAt(team, "start", {"2"});
  } else if (args[0] == "mismatch") {
    std::vector<float> values(team.rank() == 1 ? 5 : 4);
    team.exchange().StartSum(values, 0, nullptr);
    team.exchange().WaitForSums();
  } else if (args[0] == "signal") {
    FailAt(team, "queued", {args[2]}, std::stoi(args[1]));
  } else if (args[0] == "overlap") {
    CheckOverlap(team);
  } else if (args[0] == "starve") {
    if (std::to_string(team.rank()) == args[1]) Await(team, Awaited::kData);
  } else if (args[0] == "standstill") {
    Await(team, std::to_string(team.rank()) == args[1] ? Awaited::kGpu : Awaited::kRanks);
  } else if (args[0] == "slow") {
    if (team.rank() == 1) BeSlow();
  } else if (args[0] == "requests") {
    CheckRequests(team);
  }
}

World Pretend(World world) {
  const char* hosts = std::getenv("TEST_HOSTS");
  if (hosts == nullptr) return world;
  world.switches = Split(Split(hosts, ',').at(world.rank), '/');
  world.host = world.switches.back();
  world.switches.pop_back();
  return world;
}

// The descriptors and threads of this process. A thread may be listed just after its join.
int64_t CountHeld() {
  const auto count = [](const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  };
  std::this_thread::sleep_for(100ms);
  return count("/proc/self/fd") + count("/proc/self/task");
}

int Regroup(World world) {
  const CoreShare cores = ClaimCores(world, 1);
  try {
    Team team(world, cores);
    try {
      FailAt(team, "queued", {std::to_string(world.size - 1)}, SIGKILL);
    } catch (const RankLost&) {
      team.AgreeOnFailure(true);
      throw;
    }
    return 1;
  } catch (const RankLost&) {
    --world.size;
  }
  const int64_t held = CountHeld();
  for (int epoch = 0; epoch < 10; ++epoch) {
    Team team(world, cores);
    std::vector<float> values(100'000, static_cast<float>(epoch));
    team.exchange().StartSum(values, 0, nullptr);
    team.exchange().WaitForSums();
    Require(values == std::vector(values.size(), static_cast<float>(epoch * world.size)), "a sum");
  }
  Require(CountHeld() == held, "the number of descriptors and threads");
  return 0;
}

int RunRank(const World& world, const std::vector<std::string>& args) {
  if (args[0] == "regroup") return Regroup(world);
  const std::chrono::milliseconds patience(args[0] == "stuck" ? 300 : 60'000);
  const std::set<std::string> brief = {"signal", "starve", "standstill", "slow"};
  const auto timeout = brief.contains(args[0]) ? kShortTimeout : JoinOptions().timeout;
  Team team(world, ClaimCores(world, 1), {.timeout = timeout, .patience = patience});
  if (args[0] == "leave" && team.rank() == 1) return 0;
  try {
    Run(team, args);
    team.Barrier();
    return 0;
  } catch (const PeerFailure&) {
    team.AgreeOnFailure(false);
  } catch (const RankLost&) {
    team.AgreeOnFailure(true);
  } catch (const std::exception& error) {
    const Team::Verdict verdict = team.AgreeOnFailure(true);
    const char* where = verdict.everywhere ? "everywhere" : "here";
    if (verdict.report) fmt::print(stderr, "report {}: {}\n", where, error.what());
  }
  return 1;
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  doppio::StartLogging(argv[0]);
  try {
    return doppio::RunRank(doppio::Pretend(doppio::DetectWorld()), {argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
