#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// A cell that a spreadsheet shows as text: quoted if need be, and behind an apostrophe if it would
// otherwise be taken for a formula.
std::string CsvText(std::string_view text);

// The cells of each line that has any, without their quotes.
std::vector<std::vector<std::string>> ParseCsv(std::string_view text);

}  // namespace doppio
