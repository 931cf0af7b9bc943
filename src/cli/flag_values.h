#pragma once

#include <gflags/gflags.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// For reading the flags of the `caffe` program. A function that checks throws Error.
namespace doppio {

gflags::CommandLineFlagInfo FlagInfo(const std::string& name);

bool IsGiven(const char* flag);

template <typename Value>
std::optional<Value> IfGiven(const char* flag, const Value& value) {
  return IsGiven(flag) ? std::optional(value) : std::nullopt;
}

// These return `value`. Required throws Error if it is empty, and Positive if it is below 1.
std::string Required(const char* flag, const std::string& value);
int Positive(const char* flag, int value);

// Throws Error if any of `flags` is given, since they have no effect with `owner`.
void RefuseFlags(const std::vector<const char*>& flags, std::string_view owner);

}  // namespace doppio
