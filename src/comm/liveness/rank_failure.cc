#include "comm/liveness/rank_failure.h"

#include <fmt/core.h>

#include "world/wording.h"

namespace doppio {
namespace {

using std::chrono::milliseconds;

constexpr char kThenResume[] = "; then go on with --resume";

std::string At(int iteration) {
  return iteration < 0 ? "" : fmt::format(" at iteration {}", iteration);
}

std::string Unanswered(const std::string& who, const Progress& last, const std::string& how) {
  return fmt::format("{} does not answer{}: {}; it was last {}", who, At(last.iteration), how,
                     Describe(last));
}

RankFailure Resumable(const std::string& cause, const std::string& fix) {
  return {cause, fix + kThenResume};
}

}  // namespace

RankFailure RankFailure::Died(const std::string& who, const Progress& last) {
  return Resumable(Unanswered(who, last, "its process has ended"), "see on that host why it did");
}

RankFailure RankFailure::Silent(const std::string& who, const Progress& last, milliseconds time) {
  return Resumable(Unanswered(who, last, "it has been silent for " + InSeconds(time)),
                   "see whether that host is frozen, or cut off from this one, or raise --timeout");
}

RankFailure RankFailure::Evicted(const std::string& who, int iteration, milliseconds time) {
  return Resumable(fmt::format("{} was given up by the others{}, since it was silent for {}", who,
                               At(iteration), InSeconds(time)),
                   "see whether this host was frozen or cut off, or raise --timeout");
}

RankFailure RankFailure::Stuck(const std::string& who, const Progress& last, milliseconds time) {
  return Resumable(fmt::format("{} is stuck{}: it has been {} for {} without progress", who,
                               At(last.iteration), Describe(last), InSeconds(time)),
                   last.awaited == Awaited::kData
                       ? "see whether the disk with its data answers, or raise --timeout"
                       : "see on that host what holds it up, or raise --timeout");
}

RankFailure RankFailure::Standstill(const std::string& on_gpu, int iteration, milliseconds time) {
  if (!on_gpu.empty()) {
    return Resumable(fmt::format("{} is stuck{}: it has been waiting for its GPU for {}", on_gpu,
                                 At(iteration), InSeconds(time)),
                     "see that GPU's state with nvidia-smi, or raise --timeout");
  }
  return Resumable(
      fmt::format("the job stands still{}: all ranks answer, but each has been waiting for {}",
                  At(iteration), InSeconds(time)),
      "look for a broken link with caffe doctor, or raise --timeout");
}

}  // namespace doppio
