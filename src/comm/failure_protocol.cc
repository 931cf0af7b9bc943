#include "comm/failure_protocol.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "comm/join/wording.h"
#include "comm/pack.h"

namespace doppio {
namespace {

constexpr size_t kLongestHostName = 64;  // Notes are short.

}  // namespace

void FailureProtocol::Ending::Merge(const Ending& other) {
  if (last_round == kNever) *this = other;
  last_round = std::min(last_round, other.last_round);
}

void FailureProtocol::Tally::Add(const Tally& other) {
  // Ranks that hear of a loss fail too, so here the loss comes first.
  const int64_t last_round = std::min(ending.last_round, other.ending.last_round);
  if (ending.lost == kNobody) ending = other.ending;
  ending.last_round = last_round;
  failed += other.failed;
  stopped += other.stopped;
  missing += other.missing;
  impatient += other.impatient;
  ready += other.ready;
  tidy += other.tidy;
  lowest_failed = std::min(lowest_failed, other.lowest_failed);
}

FailureProtocol::FailureProtocol(const World& world, std::vector<Lifeline::Neighbour> neighbours,
                                 const JoinOptions& options)
    : rank_(world.rank),
      size_(world.size),
      host_(world.host),
      patience_(options.patience),
      timeout_(options.timeout),
      is_head_(world.rank == 0) {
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
  std::unique_lock lock(mutex_);
  if (changed_.wait_for(lock, limit, [this] { return last_round_ != kNever; })) Throw();
}

void FailureProtocol::Announce(bool failed_here, int64_t finished) {
  const std::lock_guard lock(mutex_);
  if (announced_.exchange(true)) return;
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

void FailureProtocol::OnNote(int from, const std::string& note) {
  const std::lock_guard lock(mutex_);
  if (from < rank_) return Proclaim(Unpack<Decree>(note));
  branches_[from] = Unpack<Tally>(note);
  Report();
}

void FailureProtocol::OnEnd(const Lifeline::Neighbour& neighbour, Lifeline::End end) {
  const std::lock_guard lock(mutex_);
  if (decree_.may_leave) return;
  Ending ending{.last_round = 0};
  if (end != Lifeline::End::kLeft) {
    const bool dismissed = end == Lifeline::End::kDismissed;
    ending.lost = dismissed ? rank_ : neighbour.rank;
    ending.lost_host = (dismissed ? host_ : neighbour.host).substr(0, kLongestHostName);
    ending.lost_to_silence = end != Lifeline::End::kClosed;
  }
  if (neighbour.rank < rank_) {
    is_head_ = true;
    own_.ending.Merge(ending);
  } else {
    branches_[neighbour.rank] = {.ending = ending, .missing = CountInBranch(neighbour.rank, size_)};
  }
  Report();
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
  if (Pack(decree) != Pack(decree_)) Proclaim(decree);
}

void FailureProtocol::Proclaim(const Decree& decree) {
  for (const auto& [child, branch] : branches_) lifeline_->Post(Pack(decree), child);
  decree_ = decree;
  last_round_ = decree.ending.last_round;
  changed_.notify_all();
}

void FailureProtocol::Throw() const {
  const Ending& ending = decree_.ending;
  if (ending.lost == kNobody) throw PeerFailure();
  const std::string who =
      fmt::format("rank {} on {} does not answer", ending.lost, ending.lost_host);
  if (ending.lost_to_silence) {
    throw Error("", fmt::format("{}: it has been silent for {}", who, InSeconds(timeout_)),
                "see whether that host is frozen or cut off, or raise --timeout, and resume from "
                "the last snapshot");
  }
  throw Error("", who + ": its process has ended",
              "see on that host why it did, and resume from the last snapshot");
}

}  // namespace doppio
