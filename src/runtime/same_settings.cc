#include "runtime/same_settings.h"

#include <fmt/core.h>

#include "comm/control.h"
#include "comm/team.h"

namespace doppio {

void RefuseAnyDifference(Team& team, const std::optional<RankDifference>& own,
                         std::string_view fix) {
  std::string sent;
  if (own) {
    const std::string cause = fmt::format(
        "the ranks were given different jobs: {} is {} on rank {} ({}), but {} on rank 0",
        own->subject, own->here, team.rank(), team.world().host, own->at_root);
    sent = ToMessage(Error(own->where, cause, fix)).SerializeAsString();
  }
  const std::string first = team.FirstOf(sent);
  if (first.empty()) return;
  throw DifferentJobs(FromMessage(ParseControl<control::Error>(first)), own.has_value());
}

void RequireSameSettings(Team& team, const std::vector<SharedSetting>& settings,
                         std::string_view fix) {
  std::vector<std::string> values;
  values.reserve(settings.size());
  for (const SharedSetting& setting : settings) values.push_back(setting.value);
  std::string text = SerializeTexts(values);
  team.Broadcast(text);
  std::vector<std::string> at_root = ParseTexts(text);
  at_root.resize(settings.size());  // A rank 0 that runs another verb may have fewer.
  std::optional<RankDifference> difference;
  for (size_t i = 0; i < settings.size() && !difference; ++i) {
    const auto& [name, value] = settings[i];
    if (value != at_root[i]) difference = RankDifference{"", name, value, at_root[i]};
  }
  RefuseAnyDifference(team, difference, fix);
}

}  // namespace doppio
