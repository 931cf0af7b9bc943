#include "comm/nccl_stress.h"

#include <algorithm>
#include <array>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "base/module.h"
#include "base/random.h"
#include "comm/device_floats.h"
#include "comm/reduce/ordered_queue.h"
#include "comm/transport/nccl/nccl_module.h"
#include "sim/nccl/control.h"

namespace doppio::test {
namespace {

constexpr int kCommunicators = 128;
constexpr int kOperations = 4 * kCommunicators;
constexpr int kFloats = 5;  // In each operation.

using Communicators = std::vector<std::unique_ptr<NcclCommunicator>>;

// Every group of two or more among four ranks. The first six are three disjoint pairs of pairs.
const std::vector<int>& RanksOf(int communicator) {
  static const std::vector<std::vector<int>> kGroups = {
      {0, 1},    {2, 3},    {0, 2},    {3, 1},    {3, 0},      {1, 2},
      {0, 1, 2}, {3, 1, 0}, {2, 0, 3}, {1, 2, 3}, {0, 1, 2, 3}};
  return kGroups[communicator % kGroups.size()];
}

int CommunicatorOf(int operation) { return operation * 37 % kCommunicators; }

float Term(int rank, int index) { return RandomStream(rank).Uniform(index); }

void Wait(NcclCommunicator& communicator) {
  while (!communicator.Poll()) std::this_thread::yield();
}

// Null for groups that this rank is not in.
Communicators JoinAll(Team& team) {
  const auto& nccl = *static_cast<const NcclModule*>(LoadModuleSymbol("nccl", kNcclModuleSymbol));
  Communicators communicators(kCommunicators);
  for (int i = 0; i < kCommunicators; ++i) {
    std::string id = team.rank() == 0 ? nccl.make_id() : "";
    team.Broadcast(id);
    const std::vector<int>& ranks = RanksOf(i);
    const auto self = std::ranges::find(ranks, team.rank());
    if (self == ranks.end()) continue;
    communicators[i] = nccl.join(id, self - ranks.begin(), ranks.size());
    Wait(*communicators[i]);
  }
  return communicators;
}

// Runs the streams of all ranks in rounds. If every unfinished rank stalls in a round in which none
// moves, then each has waited on the state that still holds, and always will.
bool RunsToTheEnd(Team& team, cudaStream_t stream) {
  while (true) {
    const sim::NcclCounters before = sim::NcclCountersSoFar();
    const bool finished = cudaStreamQuery(stream) == cudaSuccess;
    const sim::NcclCounters after = sim::NcclCountersSoFar();
    const bool stuck = after.moves == before.moves && (finished || after.stalls > before.stalls);
    std::array<double, 2> ranks = {finished ? 1.0 : 0.0, stuck ? 1.0 : 0.0};
    team.Sum(ranks);
    if (ranks[0] == team.size()) return true;
    if (ranks[1] == team.size()) return false;
  }
}

bool SumsAreRight(const std::vector<float>& values, const std::vector<int>& operations) {
  for (const int operation : operations) {
    for (int i = operation * kFloats; i < (operation + 1) * kFloats; ++i) {
      float sum = 0;
      for (const int rank : RanksOf(CommunicatorOf(operation))) sum += Term(rank, i);
      if (values[i] != sum) return false;
    }
  }
  return true;
}

}  // namespace

std::string StressNccl(Team& team, uint64_t seed, bool ordered) {
  std::vector<float> terms(kOperations * kFloats);
  for (int i = 0; i < std::ssize(terms); ++i) terms[i] = Term(team.rank(), i);
  DeviceFloats device(terms, team.exchange());
  const Communicators communicators = JoinAll(team);  // They abort before `device` waits.

  OrderedQueue queue;
  std::vector<int> operations;
  std::vector<int64_t> sequences(kOperations);
  for (int operation = 0; operation < kOperations; ++operation) {
    if (!communicators[CommunicatorOf(operation)]) continue;
    operations.push_back(operation);
    sequences[operation] = queue.Reserve();
  }
  std::ranges::shuffle(operations, std::mt19937_64(RandomStream(seed).Bits(team.rank())));
  for (const int operation : operations) {
    const auto issue = [&, operation] {
      NcclCommunicator& communicator = *communicators[CommunicatorOf(operation)];
      communicator.StartSum(device.floats().subspan(operation * kFloats, kFloats), device.stream());
      Wait(communicator);
    };
    if (ordered) {
      queue.MarkReady(sequences[operation], issue);
    } else {
      issue();
    }
  }
  if (!RunsToTheEnd(team, device.stream())) return "deadlock";

  for (const auto& communicator : communicators) {
    if (!communicator) continue;
    communicator->StartClosing();
    Wait(*communicator);
  }
  return SumsAreRight(device.Read(), operations) ? "right sums" : "wrong sums";
}

}  // namespace doppio::test
