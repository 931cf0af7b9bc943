#pragma once

#include <cstdint>
#include <string>

#include "base/error.h"

namespace doppio {

// What the layers' registry lends to this folder, which cannot see it, so that a file that does not
// parse is told of its unknown layer types in the same message.
struct LayerTypes {
  bool (*has)(const std::string& type) = nullptr;
  // The error for the first of `uses` layers of a type that it does not have.
  Error (*refuse)(const LayerOrigin& layer, int64_t uses) = nullptr;
};

// The registry sets it before main starts.
LayerTypes& KnownLayerTypes();

}  // namespace doppio
