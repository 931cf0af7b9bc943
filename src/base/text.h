#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// The non-empty pieces of `text` between separators.
std::vector<std::string> Split(std::string_view text, char separator);

// The candidate that `word` is most likely a misspelling of, or "" if none is close.
std::string ClosestWord(std::string_view word, const std::vector<std::string>& candidates);

// A fix for an unknown `word`: `did you mean "X"?` if a candidate is close, else `otherwise`.
std::string SuggestWord(std::string_view word, const std::vector<std::string>& candidates,
                        std::string_view otherwise);

// Returns a count with its noun, such as "1 rank" or "4 ranks".
std::string Counted(int64_t count, std::string_view noun);

// Rounds `number` and groups its digits, as in "1,234,567".
std::string Grouped(double number);

// Formats a duration, as in "0:07" or "26:03:07".
std::string ClockTime(double seconds);

// Returns a table with a line for each row. `alignments` has a '<' or a '>' for each column; its
// last character applies to any further columns.
std::string AlignColumns(const std::vector<std::vector<std::string>>& rows,
                         std::string_view alignments);

// The names with commas between them, or "none". A long list keeps its two ends.
std::string SomeOf(std::span<const std::string> names);

}  // namespace doppio
