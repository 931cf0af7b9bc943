#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/control.h"
#include "comm/liveness/heartbeat_monitor.h"
#include "comm/liveness/rank_failure.h"
#include "comm/liveness/watchdog.h"
#include "comm/team.h"

namespace doppio {

// Ends a job on all ranks, and if it failed, chooses one of them to say why:
//   1. A rank that fails says how many rounds of collectives it finished.
//   2. The others finish those rounds too, stop in the next one, and say so.
//   3. The lowest rank that failed by itself is named, and prints its error.
//   4. All wait for that before they exit, since the launcher kills the rest once one has.
// Each rank tells its parent in the tree the status of its branch, and passes its parent's decision
// on. The root decides: that is rank 0, or a rank whose parent has gone. All this goes on while
// ranks are busy. The root logs a lost rank at once. A rank that is stuck counts as lost, and its
// process is ended when the others leave. Any thread may call it.
class FailureProtocol final : private HeartbeatMonitor::Observer {
 public:
  FailureProtocol(const World& world, std::vector<HeartbeatMonitor::Neighbour> neighbours,
                  const JoinOptions& options);
  ~FailureProtocol() override;

  // Throws if the round after the first `finished` cannot finish: RankLost if a rank was lost, and
  // else PeerFailure. Until then it costs two loads.
  void ThrowIfOver(int64_t finished) const;
  // Waits up to `limit` for news of any failure, and throws as ThrowIfOver does if it arrives.
  void ThrowIfOverWithin(std::chrono::milliseconds limit) const;
  // Waits up to `limit` for news of any failure, and returns whether it has arrived.
  bool IsOverWithin(std::chrono::milliseconds limit) const;

  // Has `flag` set on news of any failure, before that is passed on. Null withdraws the flag.
  void SetFailureFlag(int32_t* flag);

  // Gives the others the text of the failure that this rank announces, before or after it does.
  // Only the first call counts.
  void Explain(std::string_view message);
  // Tells the others that this rank has failed or stopped after `finished` rounds. It does not
  // wait, and only the first call counts.
  void Announce(bool failed_here, int64_t finished);
  bool announced() const { return announced_; }
  // Waits to learn which rank reports the error, but for busy ranks only as long as
  // JoinOptions::patience allows.
  // Requires: announced().
  Team::Verdict AwaitVerdict();

  struct Departure {
    bool all_ready = false;      // Every rank of the job has called WaitToLeave.
    bool all_can_close = false;  // Every rank can close its Communicator.
  };
  // Waits until all ranks may exit. A job that did not fail calls it too.
  Departure WaitToLeave(bool can_close);

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();

  void OnHeartbeat(const Progress& own, std::chrono::milliseconds interval) override;
  void OnMessage(int from, const std::string& message) override;
  void OnDisconnect(const HeartbeatMonitor::Neighbour& neighbour,
                    HeartbeatMonitor::End end) override;
  RankFailure FailureOf(const HeartbeatMonitor::Neighbour& neighbour,
                        HeartbeatMonitor::End end) const;
  // The functions below require that `mutex_` is held.
  void Report();
  void Decide(const control::BranchStatus& status);
  void Publish(const control::Decision& decision);
  [[noreturn]] void Throw() const;

  int rank_;
  int size_;
  std::string name_;  // Such as "rank 3 on a".
  std::chrono::milliseconds patience_;
  std::chrono::milliseconds timeout_;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  bool is_root_;
  control::BranchStatus own_;
  std::map<int, control::BranchStatus> branches_;  // By child.
  control::Decision decision_;
  bool logged_failure_ = false;
  int32_t* failure_flag_ = nullptr;
  std::atomic<int64_t> last_round_ = kNever;
  std::atomic<bool> announced_ = false;
  Watchdog watchdog_;
  std::chrono::milliseconds stuck_for_{};  // The time since the watchdog found this rank stuck.
  std::optional<HeartbeatMonitor> heartbeats_;
};

}  // namespace doppio
