#pragma once

#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <vector>

#include "comm/mailbox.h"
#include "comm/team.h"

namespace doppio {

// Ends a failed job on all ranks, with one of them chosen to say why. Notes go to and from rank 0:
//   1. A rank that fails says how many rounds of collectives it finished, and rank 0 tells all.
//   2. The others finish those rounds too, stop in the next one, and say so.
//   3. Rank 0 names the lowest rank that failed by itself, which prints its error.
//   4. All wait for that before they exit, since the launcher kills the rest once one has.
// Rank 0 waits `patience` for the others in steps 3 and 4, and they wait twice as long for it.
class FailureProtocol {
 public:
  FailureProtocol(Mailbox& mailbox, const World& world, std::chrono::milliseconds patience);

  // Whether a failure is known that keeps the round after the first `finished` from finishing.
  // It also passes news on, so every wait must call it.
  bool MustStop(int64_t finished);
  // Steps 1 and 2, without waiting. Only the first call counts.
  void Announce(bool failed_here, int64_t finished);
  bool announced() const { return announced_; }
  // Calls all ranks, and returns those that do not answer within `limit`; nobody waits for them
  // from then on. Returns nothing if it learns that another rank has failed.
  std::optional<std::vector<int>> FindLostRanks(std::chrono::milliseconds limit, int64_t finished);
  // Steps 1 to 3. If rank 0 does not answer, a rank that failed reports by itself.
  Team::Verdict Agree(bool failed_here, int64_t finished);
  // Step 4. Returns whether all ranks are known to have come this far.
  bool WaitToLeave();

 private:
  void ReadNotes();
  void Handle(const Note& note);
  void TellRankZero(Note::Kind kind, int64_t value = 0);
  void TellAll(Note::Kind kind, int64_t value = 0);
  // Reads notes until `done()`, or until this rank's patience ends.
  template <typename Condition>
  bool Await(Condition done);

  Mailbox& mailbox_;
  int rank_;
  int size_;
  std::chrono::milliseconds patience_;

  int64_t last_round_ = std::numeric_limits<int64_t>::max();
  std::optional<int64_t> reporter_;
  bool may_leave_ = false;
  bool all_ready_ = false;
  bool announced_ = false;

  std::set<int> unanswered_;
  bool peer_gave_up_ = false;
  std::set<int> lost_;

  // Rank 0's tally.
  int failed_ = 0;
  int stopped_ = 0;
  int ready_ = 0;
  int lowest_failed_;
};

}  // namespace doppio
