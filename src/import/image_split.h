#pragma once

#include <cstdint>
#include <string>

#include "data/convert/image_set.h"

namespace doppio {

// A user's images, divided into those to train on and those to validate on.
struct ImageSplit {
  // `folder` holds a folder for each class, or train/ and perhaps val/, which hold such folders.
  // Those two may have any of their usual names. Without val/, a share of each class's images is
  // held out, always the same. Throws Error.
  static ImageSplit Of(const std::string& folder);

  // Returns the median of the shorter sides of some training images, or 0 if none can be read.
  int64_t TypicalSide() const;

  ImageSet train;
  ImageSet validation;
};

}  // namespace doppio
