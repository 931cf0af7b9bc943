// A part of an image must have the values and the errors of the whole.

#include "data/images/image_part.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/random.h"
#include "data/images/resize.h"
#include "support/image_files.h"

namespace doppio::test {
namespace {

Rectangle DrawRectangle(int64_t height, int64_t width, RandomStream random) {
  const auto top = static_cast<int64_t>(random.Below(0, height));
  const auto left = static_cast<int64_t>(random.Below(1, width));
  return {top, left, 1 + static_cast<int64_t>(random.Below(2, height - top)),
          1 + static_cast<int64_t>(random.Below(3, width - left))};
}

// Returns the pixels of `part`, given those of the rectangle `held`.
std::vector<uint8_t> PixelsOf(const Image& image, const Rectangle& part,
                              const Rectangle& held = {}) {
  std::vector<uint8_t> pixels;
  for (int64_t y = part.top - held.top; y < part.top - held.top + part.height; ++y) {
    const auto row =
        image.pixels.begin() + (y * image.width + part.left - held.left) * image.channels;
    pixels.insert(pixels.end(), row, row + part.width * image.channels);
  }
  return pixels;
}

// Decodes a random part, and compares it with `whole`. Returns the number of pixels decoded.
int64_t CheckPart(const std::string& file, ColorMode mode, const Image& whole, int trial) {
  const Rectangle wanted = DrawRectangle(whole.height, whole.width, RandomStream(trial));
  const ImagePart part = DecodeImagePart(BytesOf(file), mode, "", [&](int64_t rows, int64_t width) {
    EXPECT_EQ(rows, whole.height);
    EXPECT_EQ(width, whole.width);
    return wanted;
  });
  EXPECT_EQ(PixelsOf(part.image, wanted, part.held), PixelsOf(whole, wanted)) << trial;
  return part.held.height * part.held.width;
}

TEST(ImagePart, EqualsThatPartOfTheWholeJpeg) {
  const struct {
    const char* why;
    int channels, across, down;
    bool saves_work;
  } cases[] = {
      {"grey", 1, 1, 1, true},   {"4:4:4", 3, 1, 1, true},      {"4:2:2", 3, 2, 1, true},
      {"4:2:0", 3, 2, 2, true},  {"CMYK", 4, 1, 1, true},       {"4:4:0", 3, 1, 2, false},
      {"4:1:1", 3, 4, 1, false}, {"grey, 2x2", 1, 2, 2, false},
  };
  constexpr int kParts = 30;
  int trial = 0;
  for (const auto& [why, channels, across, down, saves_work] : cases) {
    SCOPED_TRACE(why);
    int64_t decoded = 0;
    int64_t all = 0;
    // The sizes end at every place in a block of 16.
    for (int i = 0; i < 32; ++i) {
      const Image stored = RandomImage(1 + 3 * i, 1 + 5 * (i * 7 % 32), channels, i);
      const std::string file =
          WithExif(JpegFile(stored, /*progressive=*/i % 4 == 3, across, down), ExifOf(i % 9));
      const ColorMode mode = i % 5 == 4 ? ColorMode::kGray : ColorMode::kAsStored;
      const Image whole = DecodeImage(BytesOf(file), mode, "");
      for (int k = 0; k < kParts; ++k) decoded += CheckPart(file, mode, whole, ++trial);
      all += kParts * whole.height * whole.width;
    }
    EXPECT_EQ(decoded < all / 4, saves_work);
  }
}

TEST(ImagePart, EqualsTheWholeOfAProgressiveJpegThatLacksItsLastScans) {
  const std::string complete = JpegFile(RandomImage(50, 70, 3, 1), /*progressive=*/true);
  int trial = 0;
  for (size_t end = complete.find("\xff\xc4", complete.find("\xff\xda")); end != std::string::npos;
       end = complete.find("\xff\xc4", end + 1)) {
    const std::string file = complete.substr(0, end) + "\xff\xd9";
    const Image whole = DecodeImage(BytesOf(file), ColorMode::kColor, "");
    for (int k = 0; k < 10; ++k) CheckPart(file, ColorMode::kColor, whole, ++trial);
  }
  EXPECT_GT(trial, 50);
}

TEST(ImagePart, IsRefusedExactlyWhenTheWholeIs) {
  const Image image = RandomImage(81, 40, 3, 1);
  const std::string files[] = {JpegFile(image), JpegFile(image, false, 1, 1),
                               JpegFile(image, false, 2, 1), JpegFile(image, true),
                               JpegFile(RandomImage(64, 40, 1, 1))};
  int refused = 0;
  constexpr int kTrials = 2000;
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::string& sound = files[trial % 5];
    // Random cuts would seldom fall within the last row of blocks.
    const std::string file =
        trial < 200 ? sound.substr(0, sound.size() - trial / 5) : Damage(sound, trial);
    Image whole;
    try {
      whole = DecodeImage(BytesOf(file), ColorMode::kAsStored, "");
    } catch (const Error& expected) {
      ++refused;
      try {
        DecodeImagePart(BytesOf(file), ColorMode::kAsStored, "", [&](int64_t rows, int64_t width) {
          return DrawRectangle(rows, width, RandomStream(trial));
        });
        ADD_FAILURE() << trial << " passes despite: " << expected.cause();
      } catch (const Error& error) {
        EXPECT_EQ(error.cause(), expected.cause()) << trial;
      }
      continue;
    }
    CheckPart(file, ColorMode::kAsStored, whole, trial);
  }
  EXPECT_GT(refused, kTrials / 5);
  EXPECT_LT(refused, kTrials * 9 / 10);
}

TEST(ImagePart, AWindowOfAResizeEqualsThatWindowOfTheWhole) {
  for (int trial = 0; trial < 1000; ++trial) {
    const RandomStream random(trial);
    const Image image = RandomImage(40, 50, trial % 2 == 0 ? 1 : 3, trial);
    Resampling plan{
        DrawRectangle(40, 50, random.Fork("part")), 1 + static_cast<int64_t>(random.Below(0, 60)),
        1 + static_cast<int64_t>(random.Below(1, 60)), static_cast<Interpolation>(trial % 5)};
    if (trial % 3 == 0) plan.part = {0, 0, 40, 50};
    if (trial % 7 == 0) plan = {plan.part, plan.part.height, plan.part.width, plan.method};
    const Rectangle window = DrawRectangle(plan.height, plan.width, random.Fork("window"));
    const Rectangle input = InputOfWindow(plan, window);
    const Image whole = Resize(image, plan.part, plan.height, plan.width, plan.method);
    ASSERT_EQ(
        ResizeWindow(PixelsOf(image, input).data(), image.channels, input, plan, window).pixels,
        PixelsOf(whole, window))
        << trial;
  }
}

}  // namespace
}  // namespace doppio::test
