#include "data/images/resize.h"

#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

#include "base/random.h"
#include "support/image_files.h"

namespace doppio {
namespace {

using enum Interpolation;

double Sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

// The share of each of `from` pixels in pixel i of `to`.
std::vector<double> Shares(Interpolation method, int from, int to, int i) {
  const double step = 1 / (1.0 * to / from);
  std::vector<double> shares(from);
  for (int k = -8; k < from + 8; ++k) {
    const double d = std::abs(k - ((i + 0.5) * step - 0.5));
    double& share = shares[std::clamp(k, 0, from - 1)];
    if (method == kNearest && k == std::floor(i * step)) share += 1;
    if (method == kLinear && d < 1) share += 1 - d;
    if (method == kCubic && d < 1) share += 1.25 * d * d * d - 2.25 * d * d + 1;
    if (method == kCubic && d >= 1 && d < 2) share += -0.75 * (d - 1) * (d - 2) * (d - 2);
    if (method == kLanczos4 && d < 4) share += Sinc(d) * Sinc(d / 4);
    if (method == kArea) {
      share += std::max(0.0, std::min(k + 1.0, (i + 1) * step) - std::max(1.0 * k, i * step));
    }
  }
  const double sum = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= sum;
  return shares;
}

double WeightedSum(const Image& image, const Rectangle& part, int channel,
                   const std::vector<double>& rows, const std::vector<double>& columns) {
  double sum = 0;
  for (int y = 0; y < part.height; ++y) {
    for (int x = 0; x < part.width; ++x) {
      const int64_t pixel = (part.top + y) * image.width + part.left + x;
      sum += rows[y] * columns[x] * image.pixels[pixel * image.channels + channel];
    }
  }
  return std::clamp(sum, 0.0, 255.0);
}

TEST(Resize, IsWithinRoundingOfEachMethodsDefinition) {
  for (int trial = 0; trial < 200; ++trial) {
    const auto method = static_cast<Interpolation>(trial % 5);
    const auto draw = [&](int which, int most) {
      return 1 + static_cast<int>(RandomStream(trial).Below(which, most));
    };
    const Rectangle part{draw(0, 3) - 1, draw(1, 3) - 1, draw(2, 14), draw(3, 14)};
    const Image image = test::RandomImage(16, 16, draw(4, 6), trial);
    // By area, OpenCV shrinks one axis bilinearly if the other grows.
    const int64_t growth = method == kArea && trial % 2 == 0 ? 0 : 14;
    const auto size = [&](int which, int64_t from) {
      return method == kArea && growth > 0 ? from + draw(which, 14) : draw(which, from + growth);
    };
    const Image result = Resize(image, part, size(5, part.height), size(6, part.width), method);
    auto value = result.pixels.begin();
    for (int y = 0; y < result.height; ++y) {
      const std::vector<double> rows = Shares(method, part.height, result.height, y);
      for (int x = 0; x < result.width; ++x) {
        const std::vector<double> columns = Shares(method, part.width, result.width, x);
        for (int c = 0; c < image.channels; ++c) {
          ASSERT_NEAR(*value++, WeightedSum(image, part, c, rows, columns), 0.9) << trial;
        }
      }
    }
  }
}

TEST(Resize, BilinearEqualsOpenCvBitForBit) {
  const struct {
    const char* why;
    int64_t height, width, channels, new_height, new_width;
    uint32_t crc;  // Of what cv2.resize of OpenCV 4.5.1 returns.
  } cases[] = {
      {"smaller", 37, 50, 3, 22, 23, 0x1d48574f},
      {"larger", 7, 9, 3, 20, 31, 0x922b6fd9},
      {"exactly half", 20, 36, 3, 10, 18, 0x016990cb},
      {"one axis each way", 30, 8, 1, 11, 40, 0xcdb01c22},
      {"from one column", 5, 1, 3, 9, 4, 0x310dfe4a},
      {"more channels than a word", 9, 9, 5, 6, 13, 0x8c6638f9},
  };
  for (const auto& row : cases) {
    Image image{row.height, row.width, row.channels};
    for (int64_t i = 0; i < row.height * row.width * row.channels; ++i) {
      image.pixels.push_back(i * i * 37 % 251);
    }
    const Image result =
        Resize(image, {0, 0, row.height, row.width}, row.new_height, row.new_width);
    EXPECT_EQ(crc32(0, result.pixels.data(), result.pixels.size()), row.crc) << row.why;
  }
}

}  // namespace
}  // namespace doppio
