#pragma once

#include "layers/layer_builder.h"

namespace doppio {

// Checks that the second bottom has one label for each vector of scores in the first, which lie
// along `axis`.
inline void ExpectLabels(const LayerBuilder& b, int axis) {
  const Shape scores = b.shape(b.bottom(0));
  const int64_t needed = scores.Count() / scores[axis];
  if (b.shape(b.bottom(1)).Count() != needed) {
    throw b.BadBottom(1, fmt::format("but {} label(s) are needed, since {} with the classes on "
                                     "axis {}",
                                     needed, b.DescribeBottom(0), axis));
  }
}

}  // namespace doppio
