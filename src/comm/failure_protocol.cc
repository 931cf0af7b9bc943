#include "comm/failure_protocol.h"

#include <algorithm>
#include <utility>

#include "comm/backoff.h"

namespace doppio {

using enum Note::Kind;

FailureProtocol::FailureProtocol(Mailbox& mailbox, const World& world,
                                 std::chrono::milliseconds patience)
    : mailbox_(mailbox),
      rank_(world.rank),
      size_(world.size),
      patience_(world.rank == 0 ? patience : 2 * patience),
      lowest_failed_(world.size) {}

template <typename Condition>
bool FailureProtocol::Await(Condition done) {
  for (Backoff backoff(/*oversubscribed=*/true); backoff.waited() < patience_; backoff.Pause()) {
    ReadNotes();
    if (done()) return true;
  }
  return false;
}

bool FailureProtocol::MustStop(int64_t finished) {
  ReadNotes();
  return finished >= last_round_;
}

void FailureProtocol::Announce(bool failed_here, int64_t finished) {
  if (!std::exchange(announced_, true)) TellRankZero(failed_here ? kFailed : kStopped, finished);
}

std::optional<std::vector<int>> FailureProtocol::FindLostRanks(std::chrono::milliseconds limit,
                                                               int64_t finished) {
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    unanswered_.insert(peer);
    mailbox_.Post({.kind = kCall, .sender = rank_}, peer);
  }
  for (Backoff backoff(/*oversubscribed=*/true);; backoff.Pause()) {
    if (MustStop(finished) || peer_gave_up_) return std::nullopt;
    if (unanswered_.empty() || backoff.waited() >= limit) break;
  }
  for (const int lost : unanswered_) TellAll(kLost, lost);
  // Rank 0 cannot pass the news on.
  if (unanswered_.contains(0)) TellAll(kStop, finished);
  return std::vector(unanswered_.begin(), unanswered_.end());
}

Team::Verdict FailureProtocol::Agree(bool failed_here, int64_t finished) {
  Announce(failed_here, finished);
  if (rank_ == 0) {
    Await([this] { return failed_ + stopped_ + std::ssize(lost_) >= size_; });
    TellAll(kVerdict, failed_ == size_ ? Note::kAllRanks : lowest_failed_);
  } else {
    Await([this] { return reporter_ || lost_.contains(0); });
    if (!reporter_) return {.report = failed_here};
  }
  if (reporter_ == Note::kAllRanks) return {.report = rank_ == 0, .everywhere = true};
  return {.report = reporter_ == rank_};
}

bool FailureProtocol::WaitToLeave() {
  if (!reporter_) return false;  // Rank 0 is not listening.
  TellRankZero(kReady);
  if (rank_ != 0) return Await([this] { return may_leave_; }) && all_ready_;
  // A rank that was missing at the verdict is not waited for again.
  const int present = failed_ + stopped_;
  Await([&] { return ready_ >= present; });
  TellAll(kLeave, ready_);
  return all_ready_;
}

void FailureProtocol::ReadNotes() {
  while (const std::optional<Note> note = mailbox_.Take()) Handle(*note);
}

void FailureProtocol::Handle(const Note& note) {
  switch (note.kind) {
    case kFailed:
      ++failed_;
      lowest_failed_ = std::min(lowest_failed_, note.sender);
      if (note.value < last_round_) TellAll(kStop, note.value);
      break;
    case kStopped:
      ++stopped_;
      break;
    case kStop:
      last_round_ = note.value;
      break;
    case kVerdict:
      reporter_ = note.value;
      break;
    case kReady:
      ++ready_;
      break;
    case kLeave:
      may_leave_ = true;
      all_ready_ = note.value == size_;
      break;
    case kCall:
      mailbox_.Post({.kind = kAnswer, .sender = rank_, .value = announced_ ? 1 : 0}, note.sender);
      break;
    case kAnswer:
      unanswered_.erase(note.sender);
      if (note.value == 1) peer_gave_up_ = true;
      break;
    case kLost:
      if (note.value != rank_) lost_.insert(static_cast<int>(note.value));
      break;
  }
}

void FailureProtocol::TellRankZero(Note::Kind kind, int64_t value) {
  const Note note{.kind = kind, .sender = rank_, .value = value};
  if (rank_ == 0) {
    Handle(note);
  } else {
    mailbox_.Post(note, 0);
  }
}

void FailureProtocol::TellAll(Note::Kind kind, int64_t value) {
  const Note note{.kind = kind, .sender = rank_, .value = value};
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_) mailbox_.Post(note, peer);
  }
  Handle(note);
}

}  // namespace doppio
