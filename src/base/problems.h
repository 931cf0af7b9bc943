#pragma once

#include <vector>

#include "base/error.h"

namespace doppio {

// Gathers independent mistakes, so that one run tells the user of all of them.
class Problems {
 public:
  // Adds `error` unless its message is a repeat. An Error from ThrowIfAny is added as its parts.
  void Add(const Error& error);

  // Runs `check`, and adds the Error that it throws. Returns whether it threw none.
  template <typename Check>
  bool Try(const Check& check) {
    try {
      check();
    } catch (const Error& error) {
      Add(error);
      return false;
    }
    return true;
  }

  const std::vector<Error>& errors() const { return errors_; }
  bool empty() const { return errors_.empty(); }
  // True once no further problem would be shown, so that a search may stop.
  bool full() const;

  // Throws one Error whose message lists them all; its place and cause are the first one's.
  void ThrowIfAny() const;

 private:
  std::vector<Error> errors_;
};

}  // namespace doppio
