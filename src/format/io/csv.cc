#include "format/io/csv.h"

#include <utility>

namespace doppio {

std::string CsvText(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  const bool is_formula = first != std::string_view::npos && text.find_first_of("=+-@") == first;
  std::string cell = is_formula ? "'" : "";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  // Some spreadsheets split at semicolons and tabs too.
  return cell.find_first_of("\",;\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

std::vector<std::vector<std::string>> ParseCsv(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<std::vector<std::string>> rows;
  std::vector<std::string> row(1);
  const auto end_row = [&] {
    if (row.size() > 1 || !row[0].empty()) rows.push_back(std::exchange(row, {""}));
  };
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (quoted && text.substr(i, 2) == "\"\"") {
      row.back() += text[++i];
    } else if (c == '"') {
      quoted = !quoted;
    } else if (!quoted && c == ',') {
      row.emplace_back();
    } else if (!quoted && (c == '\n' || c == '\r')) {
      end_row();
    } else {
      row.back() += c;
    }
  }
  end_row();
  return rows;
}

}  // namespace doppio
