#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "data/images/image.h"

namespace doppio {

// Returns the format that a file's first bytes announce, if it is one that can be decoded.
std::optional<ImageFormat> FormatBySignature(std::string_view content);

// Whether the file starts with such a signature. It may still be damaged further on.
bool StartsLikeImage(const std::string& path);

}  // namespace doppio
