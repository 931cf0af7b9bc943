#pragma once

#include <string>

#include "base/error.h"

namespace doppio::test {

// The message of the Error that `action` throws, or a text that says it threw none.
template <typename Action>
std::string ErrorOf(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

}  // namespace doppio::test
