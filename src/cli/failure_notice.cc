#include "cli/failure_notice.h"

#include <fmt/core.h>

#include <iomanip>
#include <sstream>
#include <vector>

namespace doppio {
namespace {

// Each text is a rank's host, after a '+' if it wants the list or a '-'.
std::vector<std::string> ListHosts(const std::vector<std::string>& texts) {
  std::ostringstream list;
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    const std::string host = texts[rank].substr(1);
    if (rank == 0 || host != texts[rank - 1].substr(1)) list << rank << std::quoted(host);
  }
  std::vector<std::string> answers(texts.size());
  for (size_t rank = 0; rank < texts.size(); ++rank) {
    if (texts[rank][0] == '+') answers[rank] = list.str();
  }
  return answers;
}

}  // namespace

bool SpeaksInALogApart(const World& world) {
  const Launcher launcher = world.launcher;
  return world.local_rank == 0 &&
         (launcher == Launcher::kTorchrun || launcher == Launcher::kCaffeLaunch ||
          launcher == Launcher::kVariables || launcher == Launcher::kRankTable);
}

FailureNotice::FailureNotice(Team& team) : world_(team.world()) {
  hosts_ = team.Negotiate((SpeaksInALogApart(world_) ? '+' : '-') + world_.host, ListHosts);
}

std::string FailureNotice::For(int reporter) const {
  if (hosts_.empty()) return "";
  if (reporter < 0) return "The job has failed on another rank; see the logs of the other nodes";
  // The ranks of a rank table each have a log of their own.
  const int in_this_log = world_.launcher == Launcher::kRankTable ? 1 : world_.local_size;
  if (reporter >= world_.rank && reporter < world_.rank + in_this_log) return "";
  std::istringstream list(hosts_);
  std::string host;
  for (int first = 0; list >> first && first <= reporter;) list >> std::quoted(host);
  return fmt::format("Rank {} on {} has failed, and its log says why", reporter, host);
}

}  // namespace doppio
