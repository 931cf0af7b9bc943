#pragma once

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

}  // namespace doppio
