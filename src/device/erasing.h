#pragma once

#include <cmath>
#include <cstdint>

#include "base/random.h"
#include "graph/ops/sources.h"

// Random erasing (Zhong et al., 2017), as every device's Transform kernel does it. The functions
// are templates so that they can be constexpr, which lets the GPU call them.
namespace doppio {

// The rectangle of one sample's output that is erased. It may be empty.
struct ErasedBox {
  int top = 0;
  int left = 0;
  int height = 0;
  int width = 0;

  constexpr bool Contains(int row, int column) const {
    return row >= top && row < top + height && column >= left && column < left + width;
  }
};

// `sample` gives one sample's random numbers. Like torchvision, it gives up after ten boxes that
// do not fit.
template <typename = void>
constexpr ErasedBox DrawErasedBox(const ops::Erasing& rule, RandomStream sample, int height,
                                  int width) {
  const RandomStream random = sample.Fork(1);
  if (random.Uniform(0) >= rule.probability) return {};
  const auto rows = static_cast<float>(height);
  const auto columns = static_cast<float>(width);
  for (int attempt = 0; attempt < 10; ++attempt) {
    const RandomStream draws = random.Fork(attempt);
    const float area =
        rows * columns * (rule.least_area + (rule.most_area - rule.least_area) * draws.Uniform(0));
    const float aspect =
        rule.least_aspect * std::pow(rule.most_aspect / rule.least_aspect, draws.Uniform(1));
    const float tall = std::round(std::sqrt(area * aspect));
    const float wide = std::round(std::sqrt(area / aspect));
    const bool fits = tall < rows && wide < columns;
    if (!fits) continue;
    ErasedBox box{0, 0, static_cast<int>(tall), static_cast<int>(wide)};
    box.top = static_cast<int>(draws.Below(2, height - box.height + 1));
    box.left = static_cast<int>(draws.Below(3, width - box.width + 1));
    return box;
  }
  return {};
}

// Returns what replaces an element of the sample, which is numbered channel after channel.
template <typename = void>
constexpr float ErasedValue(const ops::Erasing& rule, RandomStream sample, int64_t element) {
  return rule.with_noise ? sample.Fork(2).Normal(element) : 0;
}

}  // namespace doppio
