#pragma once

#include "base/error.h"

namespace doppio {

// The ranks have come to different collectives.
class OutOfStep : public Error {
 public:
  OutOfStep()
      : Error("", "the ranks are out of step: they tried to exchange different things",
              "give every rank the same program, flags, solver and net") {}
};

}  // namespace doppio
