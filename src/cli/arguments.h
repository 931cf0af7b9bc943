#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace doppio {

struct Arguments {
  std::vector<std::string> words;   // All that is not a flag or a flag's value.
  std::vector<std::string> flags;   // The names of the flags that were given.
  std::vector<std::string> values;  // The value of each of `flags`.
  std::optional<Error> fault;  // The error for the first flag that is unknown or has a bad value.
};

// Sets the gflags that the arguments name, with one dash or two and with `=` or a space. gflags'
// own parser would print and exit on every rank. This goes on after a fault, since the ranks need
// the other flags to meet and to report it once.
Arguments ParseArguments(std::span<char* const> arguments);

}  // namespace doppio
