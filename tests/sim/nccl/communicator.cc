#include "sim/nccl/communicator.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <set>
#include <thread>
#include <utility>

#include "sim/nccl/control.h"
#include "sim/simulator.h"

namespace doppio::sim {
namespace {

using Moment = NcclTrouble::Moment;
using State = Member::State;

NcclTrouble trouble;
NcclCounters counters;
std::string last_error;
int64_t next_turn = 0;
std::set<int64_t> unfinished_turns;

bool TroubleStrikes(Moment moment) {
  if (trouble.moment != moment) return false;
  if (trouble.kill) std::raise(SIGKILL);
  return true;
}

// What NCCL tells GPUs apart by.
std::string CurrentGpu() {
  int device = 0;
  cudaDeviceProp properties{};
  if (cudaGetDevice(&device) != cudaSuccess ||
      cudaGetDeviceProperties(&properties, device) != cudaSuccess) {
    Reject("ncclCommInitRankConfig: there is no current device");
  }
  const char* host = std::getenv("NCCL_HOSTID");
  return fmt::format("{} {}", properties.pciBusID, host != nullptr ? host : "");
}

}  // namespace

void SetNcclTrouble(const NcclTrouble& new_trouble) { trouble = new_trouble; }
NcclCounters NcclCountersSoFar() { return counters; }
const std::string& LastNcclError() { return last_error; }

Communicator::Communicator(const char* id, int rank, int size, bool blocking)
    : group_(Group::Open(id)), rank_(rank), size_(size), blocking_(blocking) {
  if (TroubleStrikes(Moment::kBeforeJoining)) {
    Fail(ncclSystemError, "simulated fault");
  } else if (!group_) {
    Fail(ncclRemoteError, "the process that made the id does not answer");
  } else {
    group_->Join(rank, size, CurrentGpu());
    if (TroubleStrikes(Moment::kWhileJoining)) Fail(ncclSystemError, "simulated fault");
    call_ = [this] { return AllHaveJoined(); };
  }
}

bool Communicator::AllHaveJoined() {
  if (!All([](const Member& member) { return member.state != State::kAbsent; })) return false;
  if (!All([this](const Member& member) { return member.group_size == size_; })) {
    Reject("ncclCommInitRankConfig: the ranks disagree on their number");
  }
  for (int a = 0; a < size_; ++a) {
    for (int b = a + 1; b < size_; ++b) {
      if ((*group_)[a].gpu != (*group_)[b].gpu) continue;
      Fail(ncclInvalidUsage, fmt::format("Duplicate GPU detected : rank {} and rank {}", a, b));
    }
  }
  return true;
}

void Communicator::Start(const char* name, std::function<bool()> call) {
  if (error_ != ncclSuccess) Reject(fmt::format("{}: the communicator has failed", name));
  if (call_) Reject(fmt::format("{}: the call before it is still in progress", name));
  if (closing_) Reject(fmt::format("{}: the communicator is finalised", name));
  call_ = std::move(call);
  call_was_polled_ = false;
}

void Communicator::StartSum(const float* terms, float* sums, size_t count, cudaStream_t stream) {
  Start("ncclAllReduce", [=, this] {
    Sum sum{.terms = terms, .sums = sums, .count = count, .turn = next_turn++};
    unfinished_turns.insert(sum.turn);
    ++unfinished_sums_;
    Enqueue(stream, [this, sum]() mutable { return RunSum(sum); });
    return true;
  });
}

bool Communicator::RunSum(Sum& sum) {
  if (!unfinished_turns.contains(sum.turn)) Reject("NCCL in a graph is not simulated");
  while (!ended_ && sum.done < sum.count) {
    if (sum.turn != *unfinished_turns.begin() || error_ != ncclSuccess) return false;
    if (!MoveChunk(sum)) {
      ++counters.stalls;
      return false;
    }
  }
  unfinished_turns.erase(sum.turn);
  --unfinished_sums_;
  return true;
}

// False if it has to wait.
bool Communicator::MoveChunk(Sum& sum) {
  Member& self = (*group_)[rank_];
  const int64_t chunk = self.taken;
  const size_t length = std::min(Member::kChunk, sum.count - sum.done);
  if (self.posted == chunk) {
    if (!All([&](const Member& member) { return member.taken >= chunk; })) return false;
    std::copy_n(sum.terms + sum.done, length, self.chunk.begin());
    self.count = sum.count;
    ++self.posted;
    ++counters.moves;
  }
  if (!All([&](const Member& member) { return member.posted > chunk; })) return false;
  if (!All([&](const Member& member) { return member.count == sum.count; })) {
    Reject("ncclAllReduce: the ranks disagree on the count");
  }
  if (TroubleStrikes(Moment::kInSum)) {
    Fail(ncclSystemError, "simulated fault");
    return false;
  }
  float* sums = sum.sums + sum.done;
  std::copy_n((*group_)[0].chunk.begin(), length, sums);
  for (int peer = 1; peer < size_; ++peer) {
    std::transform(sums, sums + length, (*group_)[peer].chunk.begin(), sums, std::plus());
  }
  sum.done += length;
  ++self.taken;
  ++counters.moves;
  return true;
}

void Communicator::StartClosing() {
  Start("ncclCommFinalize", [this] {
    // Simulated work runs only while the host waits for it.
    if (unfinished_sums_ > 0) Reject("ncclCommFinalize: a stream with sums was not drained");
    (*group_)[rank_].state = State::kClosing;
    return All([](const Member& member) { return member.state == State::kClosing; });
  });
  closing_ = true;
}

ncclResult_t Communicator::Poll() {
  if (error_ != ncclSuccess) return error_;
  if (call_ && std::exchange(call_was_polled_, true) && call_()) call_ = nullptr;
  const auto is_there = [](const Member& member) {
    return !member.IsGone() || member.state == State::kClosing;
  };
  const bool needs_peers = call_ || unfinished_sums_ > 0;
  if (needs_peers && !trouble.silent && !All(is_there)) {
    Fail(ncclRemoteError, "connection closed by remote peer");
  }
  return error_ == ncclSuccess && call_ ? ncclInProgress : error_;
}

void Communicator::Destroy() {
  if (call_ || unfinished_sums_ > 0 || error_ != ncclSuccess || (!blocking_ && !closing_)) {
    Reject("ncclCommDestroy could hang: finalise the communicator first, or abort it");
  }
  ended_ = true;
  group_.reset();
}

void Communicator::Abort() {
  ended_ = true;
  ++counters.aborts;
  if (!group_) return;
  // Peers that are closing must still find this one done.
  std::atomic<State>& state = (*group_)[rank_].state;
  if (state == State::kJoined) state = State::kAborted;
  const auto has_let_go = [](const Member& member) {
    return member.state != State::kJoined || member.IsGone();
  };
  while (trouble.silent && !All(has_let_go)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  group_.reset();
}

bool Communicator::All(const std::function<bool(const Member&)>& holds) const {
  return std::all_of(&(*group_)[0], &(*group_)[0] + size_, holds);
}

void Communicator::Fail(ncclResult_t error, std::string message) {
  if (error_ != ncclSuccess) return;
  error_ = error;
  last_error = std::move(message);
}

}  // namespace doppio::sim
