#include "cli/flag_values.h"

#include <fmt/core.h>

#include "base/error.h"

namespace doppio {

gflags::CommandLineFlagInfo FlagInfo(const std::string& name) {
  return gflags::GetCommandLineFlagInfoOrDie(name.c_str());
}

bool IsGiven(const char* flag) { return !FlagInfo(flag).is_default; }

std::string Required(const char* flag, const std::string& value) {
  if (!value.empty()) return value;
  throw Error(fmt::format("--{}", flag), "this flag is needed",
              fmt::format("add --{}=FILE ({})", flag, FlagInfo(flag).description));
}

int Positive(const char* flag, int value) {
  if (value >= 1) return value;
  throw Error(fmt::format("--{}", flag), fmt::format("it is {}", value), "make it at least 1");
}

void RefuseFlags(const std::vector<const char*>& flags, std::string_view owner) {
  for (const char* flag : flags) {
    if (!IsGiven(flag)) continue;
    throw Error(fmt::format("--{}", flag), fmt::format("it has no effect with {}", owner),
                "remove it; see caffe --help");
  }
}

}  // namespace doppio
