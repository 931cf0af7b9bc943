#pragma once

#include <cstdint>

#include "data/images/image.h"

namespace doppio {

// OpenCV's methods, since Caffe's images went through them, and Pillow's bilinear one, since those
// of today's pretrained nets did. That one widens its filter as it shrinks an image.
enum class Interpolation : uint8_t { kLinear, kArea, kNearest, kCubic, kLanczos4, kAntialiased };

struct Rectangle {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

// Returns the pixel that stands at `index` of an axis which is reflected at both of its end pixels.
constexpr int64_t Reflected(int64_t index, int64_t extent) {
  if (index >= 0 && index < extent) return index;
  if (extent == 1) return 0;
  const int64_t period = 2 * (extent - 1);
  const int64_t phase = (index < 0 ? -index : index) % period;
  return phase < extent ? phase : period - phase;
}

// A part of an image, and the size that it is resampled to.
struct Resampling {
  Rectangle part;
  int64_t height = 0;
  int64_t width = 0;
  Interpolation method = Interpolation::kLinear;
};

// Resamples a part of `image`, as if nothing lay around it. A mask always takes the nearest
// pixel. Any thread may call it.
// Requires: `part` lies in the image, and neither it nor the result is empty.
Image Resize(const Image& image, const Rectangle& part, int64_t height, int64_t width,
             Interpolation method = Interpolation::kLinear);

// Returns the rectangle of the image that ResizeWindow reads.
Rectangle InputOfWindow(const Resampling& plan, const Rectangle& window);

// Computes only `window` of what Resize returns, with the same values. `pixels` are the interleaved
// bytes of the image's rectangle `held`. Requires: `window` lies in the result and is not empty,
// and `held` contains InputOfWindow.
Image ResizeWindow(const uint8_t* pixels, int64_t channels, const Rectangle& held,
                   const Resampling& plan, const Rectangle& window);

}  // namespace doppio
