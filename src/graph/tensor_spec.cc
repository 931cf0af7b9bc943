#include "graph/tensor_spec.h"

#include <glog/logging.h>

#include <array>

namespace doppio {

Extents TensorSpec::Around(int axis, int axes) const {
  if (layout == Layout::kRowMajor) {
    return {shape.Count(0, axis), shape.Count(axis, axis + axes), shape.CountFrom(axis + axes)};
  }
  CHECK_LE(axes, 1);
  constexpr std::array<int, 5> kStoredAxis = {0, 3, 1, 2, 4};
  const TensorSpec stored{.shape = {shape[0], shape[2], shape[3], shape[1]}};
  return stored.Around(kStoredAxis.at(axis), axes);
}

}  // namespace doppio
