#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "data/images/image.h"
#include "data/images/resize.h"

namespace doppio {

// The pixels of one rectangle of an image.
struct ImagePart {
  static ImagePart Whole(Image image);

  int64_t height = 0;  // `height` and `width` are those of the whole image.
  int64_t width = 0;
  Rectangle held;
  Image image;  // It has the size of `held`.
};

// Returns the rectangle that is needed of an upright image of this size. It must lie in the image
// and not be empty. An empty function stands for the whole image.
using ChoosePart = std::function<Rectangle(int64_t height, int64_t width)>;

// Decodes at least the chosen part of an image file, and of most JPEGs little more. The values and
// the errors are those of DecodeImage, even for damage outside the part.
ImagePart DecodeImagePart(std::span<const uint8_t> bytes, ColorMode mode, const std::string& name,
                          const ChoosePart& choose);

}  // namespace doppio
