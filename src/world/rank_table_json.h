#pragma once

#include <optional>
#include <string>

#include "base/error.h"
#include "world/rank_table.h"

namespace doppio {

// The text ends in the middle, as it does for a moment while a platform rewrites the file.
class CutRankTable : public Error {
 public:
  using Error::Error;
};

// Returns nothing while the table is empty or says "initializing". `file` is for messages. Throws
// Error.
std::optional<RankTable> ParseRankTable(const std::string& text, const std::string& file);

}  // namespace doppio
