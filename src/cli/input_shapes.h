#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/shape.h"

namespace doppio {

// The value of --input_shape, such as "data:1,3,224,224;label:1". Throws Error.
std::map<std::string, Shape> ParseInputShapes(std::string_view text);

}  // namespace doppio
