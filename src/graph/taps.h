#pragma once

#include <cstdint>

namespace doppio {

// A sparse linear map along one axis of an image. Position i of the result is the sum of
// weights[k] times position sources[k] of the source, for k in [starts[i], starts[i + 1]).
struct Taps {
  const int32_t* starts = nullptr;
  const int32_t* sources = nullptr;
  const float* weights = nullptr;
};

}  // namespace doppio
