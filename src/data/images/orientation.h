#pragma once

#include <cstdint>
#include <span>

#include "data/images/image.h"
#include "data/images/resize.h"

// Orientations are numbered from 1 to 8, alike in TIFF and EXIF.
namespace doppio {

inline constexpr int kUpright = 1;

// Returns the orientation in `exif`, which starts at the TIFF header. Empty or damaged data give
// kUpright.
int OrientationIn(std::span<const uint8_t> exif);

// Turns and flips `image`. An orientation that is not defined leaves it as it is.
Image TurnUpright(Image image, int orientation);

// Returns where TurnUpright moves `part` of an image of this height and width.
Rectangle TurnUpright(Rectangle part, int64_t height, int64_t width, int orientation);

// Returns the orientation that undoes `orientation`.
int Inverse(int orientation);

}  // namespace doppio
