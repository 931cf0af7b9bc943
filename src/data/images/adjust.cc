#include "data/images/adjust.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <vector>

namespace doppio {
namespace {

constexpr int kLevels = 256;

// Like Pillow, it drops the fraction.
uint8_t BlendLevels(int base, int value, float factor) {
  const float blend = static_cast<float>(base) + factor * static_cast<float>(value - base);
  return static_cast<uint8_t>(std::clamp(blend, 0.0F, 255.0F));
}

// Calls `map` once for each level, in rising order.
template <typename Map>
void MapLevels(std::span<uint8_t> values, Map map) {
  std::array<uint8_t, kLevels> table;
  for (int level = 0; level < kLevels; ++level) table[level] = static_cast<uint8_t>(map(level));
  for (uint8_t& value : values) value = table[value];
}

std::span<uint8_t> AllValues(const Planes& image) {
  return {image.data, static_cast<size_t>(image.channels * image.area())};
}

struct ColorPlanes {
  explicit ColorPlanes(const Planes& image)
      : red(image.Plane(image.red_first ? 0 : 2).data()),
        green(image.Plane(1).data()),
        blue(image.Plane(image.red_first ? 2 : 0).data()) {}

  uint8_t* red;
  uint8_t* green;
  uint8_t* blue;
};

// The luma of ITU-R BT.601, in 16-bit fixed point.
std::vector<uint8_t> LumaOf(const Planes& image) {
  std::vector<uint8_t> luma(image.data, image.data + image.area());
  if (image.channels == 1) return luma;
  const auto [red, green, blue] = ColorPlanes(image);
  for (int64_t i = 0; uint8_t & value : luma) {
    value = (red[i] * 19595 + green[i] * 38470 + blue[i] * 7471 + 0x8000) >> 16;
    ++i;
  }
  return luma;
}

void BlendPlane(const std::vector<uint8_t>& base, std::span<uint8_t> plane, float factor) {
  const uint8_t* from = base.data();
#pragma omp simd
  for (size_t i = 0; i < plane.size(); ++i) plane[i] = BlendLevels(from[i], plane[i], factor);
}

}  // namespace

void AdjustBrightness(const Planes& image, float factor) {
  MapLevels(AllValues(image), [&](int level) { return BlendLevels(0, level, factor); });
}

void AdjustContrast(const Planes& image, float factor) {
  const std::vector<uint8_t> luma = LumaOf(image);
  const int64_t sum = std::accumulate(luma.begin(), luma.end(), int64_t{0});
  const auto mean = static_cast<int>((sum + image.area() / 2) / image.area());
  MapLevels(AllValues(image), [&](int level) { return BlendLevels(mean, level, factor); });
}

void AdjustSaturation(const Planes& image, float factor) {
  if (image.channels == 1) return;
  const std::vector<uint8_t> luma = LumaOf(image);
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    BlendPlane(luma, image.Plane(channel), factor);
  }
}

// The blur weighs a pixel 5 and each of its neighbours 1, and leaves the border as it is.
void AdjustSharpness(const Planes& image, float factor) {
  const int64_t width = image.width;
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const std::span<uint8_t> plane = image.Plane(channel);
    std::vector<uint8_t> blurred(plane.begin(), plane.end());
    const auto three = [&](int64_t i) { return plane[i - 1] + plane[i] + plane[i + 1]; };
    for (int64_t row = 1; row + 1 < image.height; ++row) {
      for (int64_t i = row * width + 1; i + 1 < (row + 1) * width; ++i) {
        blurred[i] = (three(i - width) + three(i) + three(i + width) + 4 * plane[i] + 6) / 13;
      }
    }
    BlendPlane(blurred, plane, factor);
  }
}

// A turn of the hue keeps a pixel's greatest and least value. Hues count sixths of the circle.
void AdjustHue(const Planes& image, float turn) {
  if (image.channels == 1) return;
  const ColorPlanes planes(image);
  for (int64_t i = 0; i < image.area(); ++i) {
    const float red = planes.red[i];
    const float green = planes.green[i];
    const float blue = planes.blue[i];
    const float most = std::max({red, green, blue});
    const float chroma = most - std::min({red, green, blue});
    if (chroma == 0) continue;
    const float hue = most == red     ? (green - blue) / chroma
                      : most == green ? 2 + (blue - red) / chroma
                                      : 4 + (red - green) / chroma;
    const float most_for_rounding = most + 0.5F;
    const auto level = [&](float offset) {
      const float sum = hue + 6 * turn + offset + 12;
      const float angle = sum - static_cast<float>(6 * static_cast<int>(sum / 6));
      const float fall = std::clamp(std::min(angle, 4 - angle), 0.0F, 1.0F);
      return static_cast<uint8_t>(most_for_rounding - chroma * fall);
    };
    planes.red[i] = level(5);
    planes.green[i] = level(3);
    planes.blue[i] = level(1);
  }
}

void Posterize(const Planes& image, int bits) {
  MapLevels(AllValues(image), [&](int level) { return level >> (8 - bits) << (8 - bits); });
}

void Solarize(const Planes& image, double threshold) {
  MapLevels(AllValues(image), [&](int level) { return level < threshold ? level : 255 - level; });
}

void Autocontrast(const Planes& image) {
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const auto range = std::ranges::minmax(image.Plane(channel));
    if (range.min == range.max) continue;
    MapLevels(image.Plane(channel), [&](int level) {
      return std::clamp((level - range.min) * 255 / (range.max - range.min), 0, 255);
    });
  }
}

void Equalize(const Planes& image) {
  for (int64_t channel = 0; channel < image.channels; ++channel) {
    const std::span<uint8_t> plane = image.Plane(channel);
    std::array<int64_t, kLevels> counts{};
    for (const uint8_t value : plane) ++counts[value];
    const int64_t per_level = (image.area() - counts[std::ranges::max(plane)]) / 255;
    if (per_level == 0) continue;
    int64_t below = 0;
    MapLevels(plane, [&](int level) {
      const int64_t mapped = std::min<int64_t>((below + per_level / 2) / per_level, 255);
      below += counts[level];
      return mapped;
    });
  }
}

void Warp(const Planes& image, const AffineMap& map) {
  const std::vector<uint8_t> source(image.data, image.data + image.channels * image.area());
  const auto [data, channels, height, width, red_first] = image;
  const int64_t area = image.area();
  for (int64_t row = 0; row < height; ++row) {
    const double y = static_cast<double>(row) + 0.5;
    for (int64_t column = 0; column < width; ++column) {
      const double x = static_cast<double>(column) + 0.5;
      const double across = map.xx * x + map.xy * y + map.x0;
      const double down = map.yx * x + map.yy * y + map.y0;
      const bool inside = across >= 0 && across < static_cast<double>(width) && down >= 0 &&
                          down < static_cast<double>(height);
      const int64_t from = static_cast<int64_t>(down) * width + static_cast<int64_t>(across);
      for (int64_t plane = 0; plane < channels * area; plane += area) {
        data[plane + row * width + column] = inside ? source[plane + from] : 0;
      }
    }
  }
}

void Rotate(const Planes& image, double degrees) {
  const double cos = std::cos(degrees * std::numbers::pi / 180);
  const double sin = std::sin(degrees * std::numbers::pi / 180);
  const double x = static_cast<double>(image.width) / 2;
  const double y = static_cast<double>(image.height) / 2;
  Warp(image, {cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y});
}

}  // namespace doppio
