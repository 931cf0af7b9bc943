#include "train/requests.h"

namespace doppio {

Requests::Requests(Team& team, float snapshot_minutes) : team_(team), interval_(snapshot_minutes) {}

void Requests::Collect() {
  if (team_.rank() == 0 && is_timed() && Clock::now() - last_snapshot_ >= interval_) {
    team_.requests() |= kTimeIsUp;
  }
  bits_ |= team_.TakeRequests();
}

bool Requests::TakeStop() {
  const bool stopped = stop();
  bits_ &= static_cast<uint8_t>(~kStop);
  return stopped;
}

void Requests::NoteSnapshot() {
  // A bit may take a step to reach all ranks, and the clock has then set it again.
  team_.requests() &= static_cast<uint8_t>(~kTimeIsUp);
  bits_ &= kStop;
  last_snapshot_ = Clock::now();
}

}  // namespace doppio
