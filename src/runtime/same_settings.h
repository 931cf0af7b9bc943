#pragma once

// Refuses ranks that were given different settings. These are collectives, and all ranks throw
// DifferentJobs, which names the lowest rank that differs and both values.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace doppio {

class Team;

class DifferentJobs : public Error {
 public:
  DifferentJobs(const Error& error, bool differs_here)
      : Error(error), differs_here_(differs_here) {}
  // Whether this rank is among those whose job is not rank 0's.
  bool differs_here() const { return differs_here_; }

 private:
  bool differs_here_;
};

struct SharedSetting {
  std::string name;  // For the message.
  std::string value;
};

void RequireSameSettings(Team& team, const std::vector<SharedSetting>& settings,
                         std::string_view fix = "give all ranks the same command and flags");

// A setting in which this rank differs from rank 0.
struct RankDifference {
  std::string where;
  std::string subject;
  std::string here;
  std::string at_root;
};

// Throws on all ranks if any of them has a difference.
void RefuseAnyDifference(Team& team, const std::optional<RankDifference>& own,
                         std::string_view fix);

}  // namespace doppio
