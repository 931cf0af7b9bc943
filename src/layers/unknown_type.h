#pragma once

#include <cstdint>

#include "base/error.h"

namespace doppio {

// Returns the error for a layer whose type is not registered. The net has `uses` layers of that
// type.
Error UnknownType(const LayerOrigin& layer, int64_t uses);

}  // namespace doppio
