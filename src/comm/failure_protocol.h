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
#include <tuple>
#include <vector>

#include "comm/lifeline.h"
#include "comm/loss.h"
#include "comm/team.h"
#include "comm/watchdog.h"

namespace doppio {

// Ends a job on all ranks, and if it failed, chooses one of them to say why:
//   1. A rank that fails says how many rounds of collectives it finished.
//   2. The others finish those rounds too, stop in the next one, and say so.
//   3. The lowest rank that failed by itself is named, and prints its error.
//   4. All wait for that before they exit, since the launcher kills the rest once one has.
// Each rank tells its parent in the tree the tally of its branch, and passes its parent's decree
// on. The head decrees: rank 0, or a rank whose parent has gone. All this goes on while ranks are
// busy. The head logs a lost rank at once. A rank that is stuck counts as lost, and its process is
// ended when the others leave. Any thread may call it.
class FailureProtocol final : private Lifeline::Listener {
 public:
  FailureProtocol(const World& world, std::vector<Lifeline::Neighbour> neighbours,
                  const JoinOptions& options);
  ~FailureProtocol() override;

  // Throws if the round after the first `finished` cannot finish: RankLost if a rank was lost, and
  // else PeerFailure. Until then it costs two loads.
  void ThrowIfOver(int64_t finished) const;
  // The same if news of any failure arrives within `limit`.
  void ThrowIfOverWithin(std::chrono::milliseconds limit) const;
  // Waits for that news likewise, and only says whether it has come.
  bool IsOverWithin(std::chrono::milliseconds limit) const;

  // Has `flag` set on news of any failure, before that is passed on. Null withdraws it.
  void FlagLossIn(int32_t* flag);

  // Steps 1 and 2, without waiting. Only the first call counts.
  void Announce(bool failed_here, int64_t finished);
  bool announced() const { return announced_; }
  // Step 3, which waits for busy ranks only as long as the job's patience lasts.
  // Requires: announced().
  Team::Verdict AwaitVerdict();

  struct Departure {
    bool all_ready = false;  // Every rank of the job has come this far,
    bool all_tidy = false;   // and has said that it is `tidy`.
  };
  // Step 4, also of a job that did not fail.
  Departure WaitToLeave(bool tidy);

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  static constexpr int kNobody = std::numeric_limits<int>::max();

  // Why rounds end, and after which.
  struct Ending {
    int64_t last_round = kNever;
    Loss loss;  // Empty unless that came first.

    auto fields() { return std::tie(last_round, loss); }
    void Merge(const Ending& other);
  };
  struct Tally {
    Ending ending;
    int failed = 0;
    int stopped = 0;
    int missing = 0;
    int impatient = 0;
    int ready = 0;
    int tidy = 0;
    int lowest_failed = kNobody;
    int stalled = 0;
    int on_gpu = 0;            // Of those that are stalled, the ones that wait for their GPU,
    std::string first_on_gpu;  // and the name of the first of these.

    auto fields() {
      return std::tie(ending, failed, stopped, missing, impatient, ready, tidy, lowest_failed,
                      stalled, on_gpu, first_on_gpu);
    }
    void Add(const Tally& other);
  };
  struct Decree {
    Ending ending;
    bool judged = false;
    int reporter = kNobody;
    bool everywhere = false;
    bool may_leave = false;
    Departure departure;

    auto fields() {
      return std::tie(ending, judged, reporter, everywhere, may_leave, departure.all_ready,
                      departure.all_tidy);
    }
  };

  void OnBeat(const Progress& own, std::chrono::milliseconds interval) override;
  void OnNote(int from, const std::string& note) override;
  void OnEnd(const Lifeline::Neighbour& neighbour, Lifeline::End end) override;
  Loss LossOf(const Lifeline::Neighbour& neighbour, Lifeline::End end) const;
  // These need the lock.
  void Report();
  void Decide(const Tally& tally);
  void Proclaim(const Decree& decree);
  [[noreturn]] void Throw() const;

  int rank_;
  int size_;
  std::string name_;  // Such as "rank 3 on a".
  std::chrono::milliseconds patience_;
  std::chrono::milliseconds timeout_;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  bool is_head_;
  Tally own_;
  std::map<int, Tally> branches_;  // By child.
  Decree decree_;
  bool logged_loss_ = false;
  int32_t* loss_flag_ = nullptr;
  std::atomic<int64_t> last_round_ = kNever;
  std::atomic<bool> announced_ = false;
  Watchdog watchdog_;
  std::chrono::milliseconds stuck_for_{};  // Since it was found so.
  std::optional<Lifeline> lifeline_;
};

}  // namespace doppio
