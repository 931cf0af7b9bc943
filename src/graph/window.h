#pragma once

#include <cstdint>

namespace doppio {

// How a convolution's or a pooling's window moves along one axis.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t pad = 0;
  int64_t dilation = 1;

  // The distance from the first tap to the last, both included.
  int64_t span() const { return dilation * (size - 1) + 1; }
  // Counts a convolution's windows in an image. Requires: the padded extent is at least span().
  int64_t PositionsIn(int64_t extent) const { return (extent + 2 * pad - span()) / stride + 1; }
  // The smallest extent that has so many windows. Padding can make it 0 or less.
  int64_t ExtentFor(int64_t positions) const { return stride * (positions - 1) + span() - 2 * pad; }

  bool operator==(const WindowAxis&) const = default;
};

struct Window {
  WindowAxis rows;
  WindowAxis columns;
};

}  // namespace doppio
