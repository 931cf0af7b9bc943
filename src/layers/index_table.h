#pragma once

#include <functional>

#include "layers/layer_builder.h"

namespace doppio {

// The constant indices of a Gather or a Scatter: `count` of them, each of which chooses one of
// `entries`. Throws Error if either is too large.
ValueId IndexTable(LayerBuilder& b, int64_t count, int64_t entries,
                   const std::function<int64_t(int64_t)>& index_at);

}  // namespace doppio
