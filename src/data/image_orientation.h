#pragma once

#include <cstdint>
#include <span>

#include "data/image.h"

namespace doppio {

// Turns and flips `image` as its EXIF data say. `exif` starts at the TIFF header. Data that are
// empty or damaged leave the image as it is.
Image TurnUpright(Image image, std::span<const uint8_t> exif);

}  // namespace doppio
