#pragma once

#include <optional>
#include <vector>

namespace doppio {

class Team;

// The best that was measured between the first ranks of two hosts.
struct Link {
  int one = 0;  // The lower rank.
  int other = 0;
  double latency = 0;  // In seconds: half a round trip.
  double rate = 0;     // In bytes a second, in the slower direction.
};

// Returns the median, over the hosts, of each host's best link. So it holds even where one host's
// fault slows most of the pairs. Requires: there are links.
Link TypicalOf(const std::vector<Link>& links);

// Whether `link` is `ratio` times worse than `typical`. With a ratio of 0 none is.
bool IsSlow(const Link& link, const Link& typical, int ratio);

// The hosts meet in pairs, each pair once, in as few rounds as can be.
int RoundsFor(int hosts);
std::optional<int> PartnerOf(int host, int round, int hosts);

struct LinkSurvey {
  std::vector<Link> links;
  std::vector<Link> slow;  // Those that stayed slow with the network to themselves, worst first.
  int unconfirmed = 0;     // Others that seemed slow, and were not measured again.
};

// Measures the links between all hosts, with the result on rank 0. A collective.
// Requires: the team was joined with all_pairs.
LinkSurvey SurveyLinks(Team& team, int slow_ratio);

}  // namespace doppio
