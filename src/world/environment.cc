#include "world/environment.h"

#include <fmt/core.h>
#include <unistd.h>

#include <charconv>
#include <fstream>

#include "base/error.h"

namespace doppio {
namespace {

template <typename Integer>
std::optional<Integer> ParseWhole(std::string_view text) {
  Integer value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

void AddAssignment(std::string_view assignment, Environment::Variables& variables) {
  const size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) return;
  variables.emplace(assignment.substr(0, equals), assignment.substr(equals + 1));
}

// A file of /proc whose entries each end in a zero byte.
std::vector<std::string> ReadEntries(int pid, std::string_view name) {
  std::vector<std::string> entries;
  std::ifstream file(fmt::format("/proc/{}/{}", pid, name));
  for (std::string entry; std::getline(file, entry, '\0');) entries.push_back(entry);
  return entries;
}

}  // namespace

Environment Environment::OfThisProcess() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) AddAssignment(*entry, variables);
  return Environment(std::move(variables));
}

Environment Environment::OfProcess(int pid) {
  Variables variables;
  for (const std::string& entry : ReadEntries(pid, "environ")) AddAssignment(entry, variables);
  return Environment(std::move(variables));
}

std::string_view Environment::Text(std::string_view name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? std::string_view() : found->second;
}

int Environment::Count(std::string_view name, int most) const {
  return static_cast<int>(Number(name, 1, most));
}

int Environment::Index(std::string_view name, int size) const {
  return static_cast<int>(Number(name, 0, size - 1));
}

int64_t Environment::Number(std::string_view name, int64_t low, int64_t high) const {
  const std::optional<int64_t> value = ParseWhole<int64_t>(Text(name));
  if (value && *value >= low && *value <= high) return *value;
  const std::string found = Has(name) ? fmt::format("\"{}\"", Text(name)) : "not set";
  const std::string range = high >= INT_MAX - 1 ? "up" : fmt::format("to {}", high);
  throw Error(
      name,
      fmt::format("the variable is {}, but must be a whole number from {} {}", found, low, range),
      "have the launcher or your script set it, or unset the variables left over from another job");
}

std::vector<std::string> CommandLineOf(int pid) { return ReadEntries(pid, "cmdline"); }

int ParentOf(int pid) {
  std::ifstream status(fmt::format("/proc/{}/status", pid));
  std::string word;
  while (status >> word && word != "PPid:") {
  }
  int parent = 0;
  status >> parent;
  return parent;
}

int LauncherPid(std::string_view variable) {
  int pid = getppid();
  while (pid > 1 && Environment::OfProcess(pid).Has(variable)) pid = ParentOf(pid);
  return pid;
}

std::optional<int> ParseInt(std::string_view text) { return ParseWhole<int>(text); }

}  // namespace doppio
