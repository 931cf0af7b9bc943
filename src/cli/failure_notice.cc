#include "cli/failure_notice.h"

#include <fmt/core.h>

#include <vector>

#include "comm/control.h"

namespace doppio {
namespace {

// Answers each HostQuery with the HostList, or with nothing if the rank does not want it.
std::vector<std::string> ListHosts(const std::vector<std::string>& texts) {
  control::HostList list;
  std::vector<int> askers;
  for (int rank = 0; rank < std::ssize(texts); ++rank) {
    const auto query = ParseControl<control::HostQuery>(texts[rank]);
    if (query.wants_list()) askers.push_back(rank);
    if (rank > 0 && query.host() == list.entry().rbegin()->host()) continue;
    control::HostList::Entry& entry = *list.add_entry();
    entry.set_first_rank(rank);
    entry.set_host(query.host());
  }
  std::vector<std::string> answers(texts.size());
  for (const int rank : askers) answers[rank] = list.SerializeAsString();
  return answers;
}

}  // namespace

bool HasOwnNodeLog(const World& world) {
  const Launcher launcher = world.launcher;
  return world.local_rank == 0 &&
         (launcher == Launcher::kTorchrun || launcher == Launcher::kCaffeLaunch ||
          launcher == Launcher::kVariables || launcher == Launcher::kRankTable);
}

FailureNotice::FailureNotice(Team& team) : world_(team.world()) {
  control::HostQuery query;
  query.set_host(world_.host);
  query.set_wants_list(HasOwnNodeLog(world_));
  hosts_ = team.Negotiate(query.SerializeAsString(), ListHosts);
}

std::string FailureNotice::For(int reporter) const {
  if (hosts_.empty()) return "";
  if (reporter < 0) return "The job has failed on another rank; see the logs of the other nodes";
  // The ranks of a rank table each have a log of their own.
  const int in_this_log = world_.launcher == Launcher::kRankTable ? 1 : world_.local_size;
  if (reporter >= world_.rank && reporter < world_.rank + in_this_log) return "";
  const auto list = ParseControl<control::HostList>(hosts_);
  std::string host;
  for (const auto& entry : list.entry()) {
    if (entry.first_rank() <= reporter) host = entry.host();
  }
  return fmt::format("Rank {} on {} has failed, and its log says why", reporter, host);
}

}  // namespace doppio
