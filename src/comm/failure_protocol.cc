#include "comm/failure_protocol.h"

#include <glog/logging.h>
#include <unistd.h>

#include <algorithm>

#include "base/kill_alarm.h"
#include "base/logging.h"
#include "comm/pack.h"

namespace doppio {
void FailureProtocol::Ending::Merge(const Ending& other) {
  if (last_round == kNever) *this = other;
  last_round = std::min(last_round, other.last_round);
}

void FailureProtocol::Tally::Add(const Tally& other) {
  // Ranks that hear of a loss fail too, so here the loss comes first.
  const int64_t last_round = std::min(ending.last_round, other.ending.last_round);
  if (ending.loss.cause.empty()) ending = other.ending;
  ending.last_round = last_round;
  failed += other.failed;
  stopped += other.stopped;
  missing += other.missing;
  impatient += other.impatient;
  ready += other.ready;
  tidy += other.tidy;
  lowest_failed = std::min(lowest_failed, other.lowest_failed);
  stalled += other.stalled;
  on_gpu += other.on_gpu;
  if (first_on_gpu.empty()) first_on_gpu = other.first_on_gpu;
}

FailureProtocol::FailureProtocol(const World& world, std::vector<Lifeline::Neighbour> neighbours,
                                 const JoinOptions& options)
    : rank_(world.rank),
      size_(world.size),
      name_(NameOfRank(world.rank, world.host)),
      patience_(options.patience),
      timeout_(options.timeout),
      is_head_(world.rank == 0),
      watchdog_(world.rank, world.host, timeout_) {
  for (const Lifeline::Neighbour& neighbour : neighbours) {
    if (neighbour.rank > rank_) branches_[neighbour.rank] = {};
  }
  const std::lock_guard lock(mutex_);  // Its thread may call at once.
  lifeline_.emplace(std::move(neighbours), timeout_, static_cast<Listener&>(*this));
}

FailureProtocol::~FailureProtocol() { lifeline_->Hush(); }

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

void FailureProtocol::FlagLossIn(int32_t* flag) {
  const std::lock_guard lock(mutex_);
  loss_flag_ = flag;
}

void FailureProtocol::Announce(bool failed_here, int64_t finished) {
  const std::lock_guard lock(mutex_);
  if (announced_.exchange(true)) return;
  own_.missing = 0;  // It may have been stuck.
  own_.ending.Merge({.last_round = finished});
  ++(failed_here ? own_.failed : own_.stopped);
  if (failed_here) own_.lowest_failed = rank_;
  Report();
}

Team::Verdict FailureProtocol::AwaitVerdict() {
  std::unique_lock lock(mutex_);
  const auto is_judged = [this] { return decree_.judged; };
  if (!changed_.wait_for(lock, patience_, is_judged)) {
    own_.impatient = 1;
    Report();
    // Then the head is frozen or cut off.
    if (!changed_.wait_for(lock, patience_, is_judged)) return {.report = own_.failed > 0};
  }
  return {.report = decree_.reporter == rank_,
          .everywhere = decree_.everywhere,
          .reporter = decree_.reporter == kNobody ? -1 : decree_.reporter};
}

FailureProtocol::Departure FailureProtocol::WaitToLeave(bool tidy) {
  std::unique_lock lock(mutex_);
  if (announced_ && !decree_.judged) return {};
  own_.ready = 1;
  own_.tidy = tidy ? 1 : 0;
  Report();
  changed_.wait_for(lock, patience_, [this] { return decree_.may_leave; });
  return decree_.departure;
}

void FailureProtocol::OnBeat(const Progress& own, std::chrono::milliseconds interval) {
  const Watchdog::Finding finding = watchdog_.Examine(own, interval);
  const std::lock_guard lock(mutex_);
  if (announced_) return;
  if (own_.missing > 0) {
    // Nothing interrupts the thread that is stuck, and there may be no launcher to kill it.
    stuck_for_ += interval;
    if (decree_.may_leave || stuck_for_ > 2 * patience_) _exit(1);
  } else if (finding == Watchdog::Finding::kStuck) {
    own_.missing = 1;
    own_.ending.Merge({0, Loss::Stuck(name_, own, timeout_)});
    Report();
  } else if (const bool stalled = finding == Watchdog::Finding::kStalled;
             stalled != (own_.stalled > 0)) {
    own_.stalled = stalled ? 1 : 0;
    own_.on_gpu = stalled && own.awaited == Awaited::kGpu ? 1 : 0;
    own_.first_on_gpu = own_.on_gpu > 0 ? name_ : "";
    Report();
  }
}

void FailureProtocol::OnNote(int from, const std::string& note) {
  const std::lock_guard lock(mutex_);
  if (from < rank_) {
    Proclaim(Unpack<Decree>(note));
    return;
  }
  branches_[from] = Unpack<Tally>(note);
  Report();
}

void FailureProtocol::OnEnd(const Lifeline::Neighbour& neighbour, Lifeline::End end) {
  const std::lock_guard lock(mutex_);
  if (decree_.may_leave) return;
  const Ending ending{0, LossOf(neighbour, end)};
  if (neighbour.rank < rank_) {
    is_head_ = true;
    own_.ending.Merge(ending);
  } else {
    branches_[neighbour.rank] = {.ending = ending, .missing = CountInBranch(neighbour.rank, size_)};
  }
  Report();
}

Loss FailureProtocol::LossOf(const Lifeline::Neighbour& neighbour, Lifeline::End end) const {
  if (end == Lifeline::End::kLeft) return {};
  const Progress own = CurrentProgress();
  if (end == Lifeline::End::kDismissed) return Loss::Dismissed(name_, own.iteration, timeout_);
  // Its last beat is a little old, and ranks keep in step.
  Progress last = neighbour.last_seen;
  last.iteration = std::max(last.iteration, own.iteration);
  const std::string name = NameOfRank(neighbour.rank, neighbour.host);
  return end == Lifeline::End::kClosed ? Loss::Died(name, last)
                                       : Loss::Silent(name, last, timeout_);
}

void FailureProtocol::Report() {
  Tally tally = own_;
  for (const auto& [child, branch] : branches_) tally.Add(branch);
  if (is_head_) {
    Decide(tally);
  } else {
    lifeline_->Post(Pack(tally), ParentInTree(rank_));
  }
}

void FailureProtocol::Decide(const Tally& tally) {
  Decree decree = decree_;
  decree.ending.Merge(tally.ending);
  if (tally.stalled == size_) {
    decree.ending.Merge({0, Loss::Standstill(tally.on_gpu < size_ ? tally.first_on_gpu : "",
                                             CurrentProgress().iteration, timeout_)});
  }
  const int living = CountInBranch(rank_, size_) - tally.missing;
  const int heard = tally.failed + tally.stopped;
  if (!decree.judged && (heard == living || tally.impatient > 0)) {
    decree.judged = true;
    decree.reporter = tally.lowest_failed;
    decree.everywhere = tally.failed == living;
  }
  // A rank that was too busy for the verdict is not waited for again.
  if (!decree.may_leave && tally.ready >= (decree.judged ? heard : living)) {
    decree.may_leave = true;
    decree.departure = {.all_ready = tally.ready == size_, .all_tidy = tally.tidy == size_};
  }
  if (Pack(decree) == Pack(decree_)) return;
  if (decree.ending.loss.cause != decree_.ending.loss.cause) {
    LOG(ERROR) << MessageOf(Error("", decree.ending.loss.cause, decree.ending.loss.fix));
    logged_loss_ = true;
  }
  Proclaim(decree);
}

void FailureProtocol::Proclaim(const Decree& decree) {
  if (decree.ending.last_round != kNever) {
    if (loss_flag_ != nullptr) std::atomic_ref<int32_t>(*loss_flag_).store(1);
    RaiseKillAlarm();
  }
  for (const auto& [child, branch] : branches_) lifeline_->Post(Pack(decree), child);
  decree_ = decree;
  last_round_ = decree.ending.last_round;
  changed_.notify_all();
}

void FailureProtocol::Throw() const {
  const Loss& loss = decree_.ending.loss;
  if (loss.cause.empty()) throw PeerFailure();
  throw RankLost(loss.cause, loss.fix, logged_loss_);
}

}  // namespace doppio
