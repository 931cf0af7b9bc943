#include "report/metrics.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "base/text.h"
#include "base/utf8.h"
#include "format/io/csv.h"

namespace doppio {

std::optional<double> ParseNumber(std::string_view text) {
  double number = 0;
  const char* const begin = text.data();
  const auto [stop, error] = std::from_chars(begin, begin + text.size(), number);
  return error == std::errc() && stop == begin + text.size() ? std::optional(number) : std::nullopt;
}

std::vector<Reading> Metrics::OfOutputs(std::optional<int> test_net,
                                        const std::vector<Reading>& elements) {
  const std::string net = !test_net        ? "train"
                          : *test_net == 0 ? "test"
                                           : fmt::format("test{}", *test_net);
  std::vector<Reading> readings;
  for (size_t begin = 0, end = 0; begin < elements.size(); begin = end) {
    while (end < elements.size() && elements[end].name == elements[begin].name) ++end;
    if (end - begin > kMostElements) continue;
    const std::string name = net + "/" + ValidText(elements[begin].name);
    for (size_t i = begin; i < end; ++i) {
      readings.push_back(
          {end - begin == 1 ? name : fmt::format("{}[{}]", name, i - begin), elements[i].value});
    }
  }
  return readings;
}

Metrics Metrics::FromCsv(const InputFile& file) {
  constexpr const char* kFix = "give the metrics.csv of a report as it was written";
  const std::vector<std::vector<std::string>> rows = ParseCsv(file.content);
  if (rows.empty() || rows[0][0] != "iteration") {
    throw file.Fault("its first column is not \"iteration\"", kFix);
  }
  Metrics metrics;
  for (size_t i = 1; i < rows[0].size(); ++i) metrics.columns_.push_back({rows[0][i]});
  for (size_t line = 1; line < rows.size(); ++line) {
    const std::vector<std::string>& row = rows[line];
    const std::string where = fmt::format("{}:{}", file.path, line + 1);
    if (std::ranges::all_of(row, [](const std::string& cell) { return Split(cell, ' ').empty(); }))
      continue;
    const std::optional<double> iteration = ParseNumber(row[0]);
    if (row.size() > rows[0].size() || !iteration || !(std::abs(*iteration) < 1e15)) {
      throw Error(where, "this is not an iteration and a cell for each column", kFix);
    }
    for (size_t i = 1; i < row.size(); ++i) {
      if (row[i].empty()) continue;
      const std::optional<double> value = ParseNumber(row[i]);
      if (!value) throw Error(where, fmt::format("\"{}\" is no number", Printable(row[i])), kFix);
      metrics.columns_[i - 1].values[static_cast<int64_t>(*iteration)] = *value;
    }
  }
  return metrics;
}

std::string Metrics::ToCsv() const {
  std::string text = "iteration";
  std::set<int64_t> iterations;
  for (const Column& column : columns_) {
    text += "," + CsvText(column.name);
    for (const auto& [iteration, value] : column.values) iterations.insert(iteration);
  }
  for (const int64_t iteration : iterations) {
    text += fmt::format("\n{}", iteration);
    for (const Column& column : columns_) {
      const auto found = column.values.find(iteration);
      text += ',';
      if (found == column.values.end()) continue;
      // Spreadsheets would take "-nan" for a formula.
      text += std::isnan(found->second) ? "nan" : fmt::format("{:.8g}", found->second);
    }
  }
  return text + '\n';
}

const Metrics::Values& Metrics::operator[](std::string_view name) const {
  static const Values kNone;
  const auto found = std::ranges::find(columns_, name, &Column::name);
  return found == columns_.end() ? kNone : found->values;
}

void Metrics::Add(int64_t iteration, const std::vector<Reading>& readings) {
  for (const auto& [name, value] : readings) {
    auto column = std::ranges::find(columns_, name, &Column::name);
    if (column == columns_.end()) column = columns_.insert(column, {name});
    column->values[iteration] = value;
  }
}

void Metrics::Rewind(int64_t iteration) {
  for (auto& [name, values] : columns_) {
    const bool stays = name.starts_with("test") || name == kSeconds;
    values.erase(values.lower_bound(iteration + (stays ? 1 : 0)), values.end());
  }
}

}  // namespace doppio
