#pragma once

#include <optional>
#include <string_view>

// What Caffe's forks add that the schema does not have. A `message` is a type of the schema, such
// as "DataParameter".
namespace doppio {

// A field that only tunes speed, memory or rounding, so that a result is right without it.
struct Hint {
  std::string_view only_field;  // If set, the hint is a block that may hold nothing else.
};
std::optional<Hint> FindHint(std::string_view message, std::string_view field);

// The fork that a well-known unsupported field comes from, as "Intel Caffe", or "".
std::string_view ForkOfField(std::string_view message, std::string_view field);

}  // namespace doppio
