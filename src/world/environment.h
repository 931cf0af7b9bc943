#pragma once

#include <climits>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace doppio {

// A process's environment variables. One that is empty counts as unset.
class Environment {
 public:
  using Variables = std::map<std::string, std::string, std::less<>>;

  explicit Environment(Variables variables) : variables_(std::move(variables)) {}
  static Environment OfThisProcess();
  // What process `pid` was started with; nothing if we may not read it.
  static Environment OfProcess(int pid);

  bool Has(std::string_view name) const { return !Text(name).empty(); }
  std::string_view Text(std::string_view name) const;
  // These throw Error unless the variable holds a whole number in [1, most], [0, size) or
  // [low, high].
  int Count(std::string_view name, int most = INT_MAX) const;
  int Index(std::string_view name, int size) const;
  int64_t Number(std::string_view name, int64_t low, int64_t high) const;

 private:
  Variables variables_;
};

// The words that process `pid` was started with; none if we may not read them.
std::vector<std::string> CommandLineOf(int pid);

// The parent of process `pid`; 0 if it has none, or has ended.
int ParentOf(int pid);

// The process that gave this one `variable`, seen through any wrapper scripts.
int LauncherPid(std::string_view variable);

// The value of `text` if all of it is a decimal number that fits.
std::optional<int> ParseInt(std::string_view text);

}  // namespace doppio
