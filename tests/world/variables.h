#pragma once

#include <string>
#include <string_view>

#include "base/text.h"
#include "world/environment.h"

namespace doppio::test {

// From "A=1 B=2". A later assignment replaces an earlier one.
inline Environment Variables(std::string_view assignments) {
  Environment::Variables variables;
  for (const std::string& word : Split(assignments, ' ')) {
    variables[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return Environment(variables);
}

}  // namespace doppio::test
