#pragma once

#include <cstdint>
#include <span>

#include "data/images/image.h"

// Orientations are numbered from 1 to 8, alike in TIFF and EXIF.
namespace doppio {

inline constexpr int kUpright = 1;

// Returns the orientation in `exif`, which starts at the TIFF header. Empty or damaged data give
// kUpright.
int OrientationIn(std::span<const uint8_t> exif);

// Turns and flips `image`. An orientation that is not defined leaves it as it is.
Image TurnUpright(Image image, int orientation);

}  // namespace doppio
