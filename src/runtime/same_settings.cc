#include "runtime/same_settings.h"

#include <fmt/core.h>

#include <iomanip>
#include <sstream>

#include "comm/team.h"

namespace doppio {

void RefuseAnyDifference(Team& team, const std::optional<RankDifference>& own,
                         std::string_view fix) {
  std::ostringstream sent;
  if (own) {
    sent << std::quoted(own->where)
         << std::quoted(fmt::format(
                "the ranks were given different jobs: {} is {} on rank {} ({}), but {} on rank 0",
                own->subject, own->here, team.rank(), team.world().host, own->at_root));
  }
  std::istringstream first(team.FirstOf(sent.str()));
  std::string where;
  std::string cause;
  if (first >> std::quoted(where) >> std::quoted(cause)) {
    throw DifferentJobs(Error(where, cause, fix), own.has_value());
  }
}

void RequireSameSettings(Team& team, const std::vector<SharedSetting>& settings,
                         std::string_view fix) {
  std::ostringstream sent;
  for (const SharedSetting& setting : settings) sent << std::quoted(setting.value);
  std::string text = sent.str();
  team.Broadcast(text);
  std::istringstream received(text);
  std::optional<RankDifference> difference;
  for (const auto& [name, value] : settings) {
    std::string at_root;
    received >> std::quoted(at_root);
    if (!difference && value != at_root) difference = RankDifference{"", name, value, at_root};
  }
  RefuseAnyDifference(team, difference, fix);
}

}  // namespace doppio
