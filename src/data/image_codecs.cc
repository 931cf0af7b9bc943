#include "data/image_codecs.h"

#include <fmt/core.h>

namespace doppio {
namespace {

constexpr std::string_view kGetItAgain = "copy or download it again, or leave it out";

}  // namespace

Image ImageSource::StartImage(int64_t height, int64_t width, bool stored_gray) const {
  if (height <= 0 || width <= 0) throw Damaged(fmt::format("its size is {}x{}", height, width));
  if (height > kMaxImagePixels / width) {
    throw Error(name,
                fmt::format("the image is {} high and {} wide, but the limit is {} pixels", height,
                            width, kMaxImagePixels),
                "scale it down, or cut it into tiles");
  }
  const bool gray = mode == ColorMode::kGray || (mode == ColorMode::kAsStored && stored_gray);
  Image image{.height = height, .width = width, .channels = gray ? 1 : 3};
  image.pixels.reserve(height * width * image.channels);
  return image;
}

Error ImageSource::CutShort() const {
  return {name, fmt::format("the image is cut short (the file has {} bytes)", bytes.size()),
          kGetItAgain};
}

Error ImageSource::Damaged(std::string_view detail) const {
  return {name, fmt::format("the image is damaged ({})", detail), kGetItAgain};
}

Error ImageSource::Unsupported(std::string_view kind) const {
  return {name, fmt::format("this is {}, which is not supported", kind),
          "convert it to PNG or JPEG, for example with ImageMagick's `mogrify -format png`"};
}

}  // namespace doppio
