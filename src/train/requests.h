#pragma once

#include <chrono>
#include <cstdint>

#include "comm/team.h"

namespace doppio {

// What a running job is asked to do, by any rank or by the clock. All ranks make the same calls and
// get the same answers.
class Requests {
 public:
  // The bits of Team::requests().
  enum Bit : uint8_t { kStop = 1, kSnapshot = 2, kTimeIsUp = 4 };

  // Rank 0's clock asks for a snapshot that long after the last one, or with 0 never.
  Requests(Team& team, float snapshot_minutes);

  // Takes in what has come. It may be a collective.
  void Collect();
  bool stop() const { return (bits_ & kStop) != 0; }
  bool snapshot() const { return (bits_ & (kSnapshot | (is_timed() ? kTimeIsUp : 0))) != 0; }
  // Returns stop(), and clears it.
  bool TakeStop();
  // Call it as a snapshot begins, before any collective of its own.
  void NoteSnapshot();

 private:
  using Clock = std::chrono::steady_clock;

  bool is_timed() const { return interval_.count() > 0; }

  Team& team_;
  std::chrono::duration<double, std::chrono::minutes::period> interval_;
  Clock::time_point last_snapshot_ = Clock::now();
  uint8_t bits_ = 0;
};

}  // namespace doppio
