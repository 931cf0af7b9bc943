#include "data/images/codecs.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>

namespace doppio {
namespace {

// Whether a few values fill the image, as classes do, and the high bytes would make one of them 0.
bool LosesClasses(std::span<const uint16_t> samples) {
  constexpr size_t kMostClasses = 128;
  constexpr size_t kLeastPixelsOfAClass = 4;  // On average.
  std::bitset<0x10000> seen;
  bool has_low = false;
  for (const uint16_t sample : samples) {
    seen[sample] = true;
    has_low = has_low || (sample > 0 && sample <= 0xff);
  }
  return has_low && seen.count() <= std::min(kMostClasses, samples.size() / kLeastPixelsOfAClass);
}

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

void AppendWideSamples(std::span<const uint16_t> samples, int64_t colors, DecodedFile& file) {
  // Masks mark the pixels to ignore with 65535, and either of its bytes is the usual 255.
  uint16_t greatest = 0;
  for (const uint16_t sample : samples) {
    if (sample != 0xffff) greatest = std::max(greatest, sample);
  }
  if (greatest > 0) file.kept_byte = greatest > 0xff ? KeptByte::kHigh : KeptByte::kLow;
  if (file.kept_byte == KeptByte::kHigh && colors == 1 && LosesClasses(samples)) {
    file.kept_byte = KeptByte::kNeither;
  }
  file.image.is_mask = file.kept_byte == KeptByte::kLow;
  const int shift = file.image.is_mask ? 0 : 8;
  for (size_t i = 0; i < samples.size(); i += colors) {
    AppendPixel(file.image, samples[i + colors - 1] >> shift, samples[i + colors / 2] >> shift,
                samples[i] >> shift);
  }
}

}  // namespace doppio
