#include "comm/liveness/failure_protocol.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>

#include "base/kill_alarm.h"
#include "base/logging.h"
#include "comm/transport/pack.h"
#include "world/wording.h"

namespace doppio {

void FailureProtocol::Ending::Merge(const Ending& other) {
  if (last_round == kNever) *this = other;
  last_round = std::min(last_round, other.last_round);
}

void FailureProtocol::BranchStatus::Add(const BranchStatus& other) {
  // Ranks that hear of a lost rank fail too, so here a lost rank outweighs any other ending.
  const int64_t last_round = std::min(ending.last_round, other.ending.last_round);
  if (ending.failure.cause.empty()) ending = other.ending;
  ending.last_round = last_round;
  failed += other.failed;
  stopped += other.stopped;
  missing += other.missing;
  impatient += other.impatient;
  ready += other.ready;
  can_close += other.can_close;
  lowest_failed = std::min(lowest_failed, other.lowest_failed);
  stalled += other.stalled;
  on_gpu += other.on_gpu;
  if (first_on_gpu.empty()) first_on_gpu = other.first_on_gpu;
}

FailureProtocol::FailureProtocol(const World& world,
                                 std::vector<HeartbeatMonitor::Neighbour> neighbours,
                                 const JoinOptions& options)
    : rank_(world.rank),
      size_(world.size),
      name_(NameOfRank(world.rank, world.host)),
      patience_(options.patience),
      timeout_(options.timeout),
      is_root_(world.rank == 0),
      watchdog_(world.rank, world.host, timeout_) {
  for (const HeartbeatMonitor::Neighbour& neighbour : neighbours) {
    if (neighbour.rank > rank_) branches_[neighbour.rank] = {};
  }
  const std::lock_guard lock(mutex_);  // Its thread may call at once.
  heartbeats_.emplace(std::move(neighbours), timeout_, static_cast<Observer&>(*this));
}

FailureProtocol::~FailureProtocol() { heartbeats_->Stop(); }

void FailureProtocol::ThrowIfOver(int64_t finished) const {
  if (finished < last_round_ && !announced_) return;
  const std::lock_guard lock(mutex_);
  Throw();
}

void FailureProtocol::ThrowIfOverWithin(std::chrono::milliseconds limit) const {
  if (!IsOverWithin(limit)) return;
  const std::lock_guard lock(mutex_);
  Throw();
}

bool FailureProtocol::IsOverWithin(std::chrono::milliseconds limit) const {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, limit, [this] { return last_round_ != kNever; });
}

void FailureProtocol::SetFailureFlag(int32_t* flag) {
  const std::lock_guard lock(mutex_);
  failure_flag_ = flag;
}

void FailureProtocol::Announce(bool failed_here, int64_t finished) {
  const std::lock_guard lock(mutex_);
  if (announced_.exchange(true)) return;
  own_.missing = 0;  // This rank may have been counted as stuck.
  own_.ending.Merge({.last_round = finished});
  ++(failed_here ? own_.failed : own_.stopped);
  if (failed_here) own_.lowest_failed = rank_;
  Report();
}

Team::Verdict FailureProtocol::AwaitVerdict() {
  std::unique_lock lock(mutex_);
  const auto has_verdict = [this] { return decision_.has_verdict; };
  if (!changed_.wait_for(lock, patience_, has_verdict)) {
    own_.impatient = 1;
    Report();
    // If even this wait runs out, the root is frozen or cut off.
    if (!changed_.wait_for(lock, patience_, has_verdict)) return {.report = own_.failed > 0};
  }
  return {.report = decision_.reporter == rank_,
          .everywhere = decision_.everywhere,
          .reporter = decision_.reporter == kNobody ? -1 : decision_.reporter};
}

FailureProtocol::Departure FailureProtocol::WaitToLeave(bool can_close) {
  std::unique_lock lock(mutex_);
  if (announced_ && !decision_.has_verdict) return {};
  own_.ready = 1;
  own_.can_close = can_close ? 1 : 0;
  Report();
  changed_.wait_for(lock, patience_, [this] { return decision_.may_leave; });
  return decision_.departure;
}

void FailureProtocol::OnHeartbeat(const Progress& own, std::chrono::milliseconds interval) {
  const Watchdog::Finding finding = watchdog_.Examine(own, interval);
  const std::lock_guard lock(mutex_);
  if (announced_) return;
  if (own_.missing > 0) {
    // Nothing interrupts the thread that is stuck, and there may be no launcher to kill it.
    stuck_for_ += interval;
    if (decision_.may_leave || stuck_for_ > 2 * patience_) _exit(1);
  } else if (finding == Watchdog::Finding::kStuck) {
    own_.missing = 1;
    own_.ending.Merge({0, RankFailure::Stuck(name_, own, timeout_)});
    Report();
  } else if (const bool stalled = finding == Watchdog::Finding::kStalled;
             stalled != (own_.stalled > 0)) {
    own_.stalled = stalled ? 1 : 0;
    own_.on_gpu = stalled && own.awaited == Awaited::kGpu ? 1 : 0;
    own_.first_on_gpu = own_.on_gpu > 0 ? name_ : "";
    Report();
  }
}

void FailureProtocol::OnMessage(int from, const std::string& message) {
  const std::lock_guard lock(mutex_);
  if (from < rank_) {
    Publish(Unpack<Decision>(message));
    return;
  }
  branches_[from] = Unpack<BranchStatus>(message);
  Report();
}

void FailureProtocol::OnDisconnect(const HeartbeatMonitor::Neighbour& neighbour,
                                   HeartbeatMonitor::End end) {
  const std::lock_guard lock(mutex_);
  if (decision_.may_leave) return;
  const Ending ending{0, FailureOf(neighbour, end)};
  if (neighbour.rank < rank_) {
    is_root_ = true;
    own_.ending.Merge(ending);
  } else {
    branches_[neighbour.rank] = {.ending = ending, .missing = CountInBranch(neighbour.rank, size_)};
  }
  Report();
}

RankFailure FailureProtocol::FailureOf(const HeartbeatMonitor::Neighbour& neighbour,
                                       HeartbeatMonitor::End end) const {
  if (end == HeartbeatMonitor::End::kLeft) return {};
  const Progress own = CurrentProgress();
  if (end == HeartbeatMonitor::End::kEvicted)
    return RankFailure::Evicted(name_, own.iteration, timeout_);
  // The neighbour's last heartbeat is a little old, and ranks keep in step.
  Progress last = neighbour.last_seen;
  last.iteration = std::max(last.iteration, own.iteration);
  const std::string name = NameOfRank(neighbour.rank, neighbour.host);
  return end == HeartbeatMonitor::End::kClosed ? RankFailure::Died(name, last)
                                               : RankFailure::Silent(name, last, timeout_);
}

void FailureProtocol::Report() {
  BranchStatus status = own_;
  for (const auto& [child, branch] : branches_) status.Add(branch);
  if (is_root_) {
    Decide(status);
  } else {
    heartbeats_->Post(Pack(status), ParentInTree(rank_));
  }
}

void FailureProtocol::Decide(const BranchStatus& status) {
  Decision decision = decision_;
  decision.ending.Merge(status.ending);
  if (status.stalled == size_) {
    decision.ending.Merge(
        {0, RankFailure::Standstill(status.on_gpu < size_ ? status.first_on_gpu : "",
                                    CurrentProgress().iteration, timeout_)});
  }
  const int living = CountInBranch(rank_, size_) - status.missing;
  const int heard = status.failed + status.stopped;
  if (!decision.has_verdict && (heard == living || status.impatient > 0)) {
    decision.has_verdict = true;
    decision.reporter = status.lowest_failed;
    decision.everywhere = status.failed == living;
  }
  // A rank that was too busy for the verdict is not waited for again.
  if (!decision.may_leave && status.ready >= (decision.has_verdict ? heard : living)) {
    decision.may_leave = true;
    decision.departure = {.all_ready = status.ready == size_,
                          .all_can_close = status.can_close == size_};
  }
  if (Pack(decision) == Pack(decision_)) return;
  if (decision.ending.failure.cause != decision_.ending.failure.cause) {
    LOG(ERROR) << MessageOf(Error("", decision.ending.failure.cause, decision.ending.failure.fix));
    logged_failure_ = true;
  }
  Publish(decision);
}

void FailureProtocol::Publish(const Decision& decision) {
  if (decision.ending.last_round != kNever) {
    if (failure_flag_ != nullptr) std::atomic_ref<int32_t>(*failure_flag_).store(1);
    RaiseKillAlarm();
  }
  for (const auto& [child, branch] : branches_) heartbeats_->Post(Pack(decision), child);
  decision_ = decision;
  last_round_ = decision.ending.last_round;
  changed_.notify_all();
}

void FailureProtocol::Throw() const {
  const RankFailure& failure = decision_.ending.failure;
  if (failure.cause.empty()) throw PeerFailure();
  throw RankLost(failure.cause, failure.fix, logged_failure_);
}

}  // namespace doppio
