#pragma once

#include <cstdint>
#include <span>

// Changes to an image's pixels, in place. They have the names and the arithmetic of Pillow and
// torchvision, so that recipes carry over. Any thread may call them.
namespace doppio {

// A grey or colour image, channel after channel, in memory that something else owns.
struct Planes {
  uint8_t* data = nullptr;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  bool red_first = false;

  int64_t area() const { return height * width; }
  std::span<uint8_t> Plane(int64_t channel) const {
    return {data + channel * area(), static_cast<size_t>(area())};
  }
};

// A factor of 1 changes nothing. With 0, the image becomes black, its mean grey, grey or blurred.
void AdjustBrightness(const Planes& image, float factor);
void AdjustContrast(const Planes& image, float factor);
void AdjustSaturation(const Planes& image, float factor);
void AdjustSharpness(const Planes& image, float factor);
// Turns each hue by a share of the colour circle. Requires: -1 < turn < 1.
void AdjustHue(const Planes& image, float turn);

// Keeps the highest `bits` of each value.
void Posterize(const Planes& image, int bits);
// Inverts the values from `threshold` up.
void Solarize(const Planes& image, double threshold);
// These two spread each channel over all values: linearly, or so that its histogram is flat.
void Autocontrast(const Planes& image);
void Equalize(const Planes& image);

// The point (x, y) of the result shows the point (xx x + xy y + x0, yx x + yy y + y0) of the image.
struct AffineMap {
  double xx = 1;
  double xy = 0;
  double x0 = 0;
  double yx = 0;
  double yy = 1;
  double y0 = 0;
};

// These two take the nearest pixel, so a mask keeps its classes, and black from outside the image.
void Warp(const Planes& image, const AffineMap& map);
// Turns the image anticlockwise about its centre.
void Rotate(const Planes& image, double degrees);

}  // namespace doppio
