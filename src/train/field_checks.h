#pragma once

#include <fmt/core.h>
#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "base/problems.h"
#include "base/text.h"
#include "format/prototxt/text_origin.h"

namespace doppio {

// Gathers the problems of one message's fields, each at its line.
class FieldChecks : public Problems {
 public:
  explicit FieldChecks(const TextOrigin& origin) : origin_(origin) {}

  // Adds a problem if `wrong`. Its message is the field's name and then `cause`.
  void Refuse(bool wrong, std::string_view field, std::string_view cause, std::string_view fix) {
    if (wrong) Add(Error(origin_.Where(field), fmt::format("{} {}", field, cause), fix));
  }

  // A NaN passes RequireAtLeast, RequirePositive and RequireFraction, so that it is reported only
  // once, as not being a number.
  template <typename T>
  void RequireAtLeast(std::string_view field, T value, int least) {
    Refuse(value < least, field, fmt::format("is {}", value),
           fmt::format("make it at least {}", least));
  }
  void RequirePositive(std::string_view field, float value) {
    Refuse(value <= 0, field, fmt::format("is {}", value), "make it positive");
  }
  void RequireFraction(std::string_view field, float value) {
    Refuse(value < 0 || value >= 1, field, fmt::format("is {}", value),
           "make it at least 0 and below 1");
  }

  void RequireOneOf(std::string_view field, const std::string& value,
                    const std::vector<std::string>& choices) {
    Refuse(std::ranges::count(choices, value) == 0, field,
           value.empty() ? "is missing" : fmt::format("\"{}\" is not supported", value),
           SuggestWord(value, choices, fmt::format("use one of {}", fmt::join(choices, ", "))));
  }

 private:
  const TextOrigin& origin_;
};

}  // namespace doppio
