#pragma once

#include <string>

namespace doppio {

// Today's name for a type of the old `layers` syntax, as "InnerProduct" for "INNER_PRODUCT". Any
// other name is returned as it is.
std::string CurrentLayerType(const std::string& type);

// Today's name for a V0 type, as "Convolution" for "conv", or "" if there is none.
std::string CurrentV0LayerType(const std::string& type);

}  // namespace doppio
