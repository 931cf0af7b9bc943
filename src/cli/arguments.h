#pragma once

#include <span>
#include <string>
#include <vector>

namespace doppio {

struct Arguments {
  std::vector<std::string> words;  // All that is not a flag or a flag's value.
  std::vector<std::string> flags;  // The names of those that were given.
};

// Sets the gflags that the arguments name, with one dash or two and with `=` or a space. gflags'
// own parser would print and exit on every rank; this throws Error.
Arguments ParseArguments(std::span<char* const> arguments);

}  // namespace doppio
