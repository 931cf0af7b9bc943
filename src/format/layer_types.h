#pragma once

#include <string>

#include "format/text_advice.h"

// The layer types that a prototxt may name. The layers declare themselves here, so that a file that
// does not parse can be told of its unknown types in the same message.
namespace doppio {

void DeclareLayerType(const std::string& type);
bool IsLayerType(const std::string& type);

// Why a layer cannot have this type, which was not declared.
Advice AdviseOnLayerType(const std::string& type);

}  // namespace doppio
