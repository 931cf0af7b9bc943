#pragma once

#include <chrono>
#include <string>
#include <vector>

// How messages name ranks and lengths of time.
namespace doppio {

// Returns a text such as "rank 3 on a".
std::string NameOfRank(int rank, const std::string& host);
// Returns a text such as "rank 3" or "ranks 0-2, 5", cut short if that is long.
// Requires: `ranks` are ascending.
std::string ListRanks(const std::vector<int>& ranks);
// Returns a text such as "300 s".
std::string InSeconds(std::chrono::milliseconds time);

}  // namespace doppio
