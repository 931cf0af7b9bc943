#pragma once

#include <cstdint>

namespace doppio {

// How a convolution's or a pooling's window moves along one axis.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t pad = 0;
  int64_t dilation = 1;

  bool operator==(const WindowAxis&) const = default;
};

struct Window {
  WindowAxis rows;
  WindowAxis columns;
};

}  // namespace doppio
