#include "data/images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>
#include <vector>

namespace doppio {
namespace {

// Where an output pixel's centre lies among the input's: at `index` + `fraction`.
struct Position {
  int64_t index;
  float fraction;
};

// Maps output pixels to input pixels along one axis. It rounds as OpenCV does, since single weights
// depend on that. Only `count` output pixels from `first` on are computed. Methods number those
// from 0, and the input pixels from origin().
class Axis {
 public:
  Axis(int64_t from, int64_t to, int64_t first, int64_t count, Interpolation method)
      : zoom_(static_cast<double>(to) / static_cast<double>(from)),
        step_(1 / zoom_),
        widest_((from + to - 1) / to + 1),
        first_(first),
        count_(count) {
    // Centres are floats, so on a very long axis they may stray beyond their pixels' edges.
    const int64_t least = std::min(static_cast<int64_t>(Edge(0)), Centre(0).index);
    const int64_t most = std::max(static_cast<int64_t>(Edge(count)), Centre(count - 1).index);
    const int64_t reach = method == Interpolation::kAntialiased ? widest_ : kReach;
    origin_ = std::clamp<int64_t>(least - reach, 0, from - 1);
    extent_ = std::min(most + reach + 1, from) - origin_;
  }

  int64_t count() const { return count_; }
  // The input pixels that the method reads are the extent() from origin() on.
  int64_t origin() const { return origin_; }
  int64_t extent() const { return extent_; }
  // The most input pixels that an output pixel covers.
  int64_t widest() const { return widest_; }
  // The input pixels to an output pixel.
  double step() const { return step_; }

  // Where output pixel i begins in the input.
  double Edge(int64_t i) const { return WholeEdge(i) - static_cast<double>(origin_); }

  Position Centre(int64_t i) const {
    const auto centre = static_cast<float>((static_cast<double>(first_ + i) + 0.5) * step_ - 0.5);
    const float index = std::floor(centre);
    return {static_cast<int64_t>(index) - origin_, centre - index};
  }

  // For enlarging by area: the fraction is the share that lies in the next input pixel.
  Position Overlap(int64_t i) const {
    const auto index = static_cast<int64_t>(WholeEdge(i));
    const auto share = static_cast<float>(static_cast<double>(first_ + i + 1) -
                                          static_cast<double>(index + 1) * zoom_);
    return {index - origin_, share <= 0 ? 0 : share - std::floor(share)};
  }

 private:
  // Lanczos4 reads four pixels to each side.
  static constexpr int64_t kReach = 4;

  double WholeEdge(int64_t i) const { return static_cast<double>(first_ + i) * step_; }

  double zoom_;
  double step_;
  int64_t widest_;
  int64_t first_;
  int64_t count_;
  int64_t origin_ = 0;
  int64_t extent_ = 0;
};

Axis RowsOf(const Resampling& plan, const Rectangle& window) {
  return {plan.part.height, plan.height, window.top, window.height, plan.method};
}

Axis ColumnsOf(const Resampling& plan, const Rectangle& window) {
  return {plan.part.width, plan.width, window.left, window.width, plan.method};
}

// The input pixels that the two axes read.
struct Source {
  const uint8_t* corner;
  int64_t stride;
  Axis rows;
  Axis columns;

  int64_t width() const { return columns.extent(); }
  // Rows beyond an edge repeat it.
  const uint8_t* Row(int64_t y) const {
    return corner + std::clamp<int64_t>(y, 0, rows.extent() - 1) * stride;
  }
};

using Placement = Position (Axis::*)(int64_t) const;

// Bilinear in OpenCV's fixed point, bit for bit: weights have 11 bits, and a row that has been
// resampled keeps 7 bits of fraction. At exactly half the size this is the rounded mean of four
// pixels, for which OpenCV has a special case.
// Each input row is resampled once. Its pixels are first gathered into two dense rows, so that all
// arithmetic runs over contiguous elements and vectorises for any number of channels.
class LinearResizer {
 public:
  LinearResizer(const Source& source, Image& target, Placement place)
      : source_(source),
        target_(target),
        place_(place),
        length_(target.width * target.channels),
        padded_((source.width() + 1) * target.channels + kWord),
        left_(length_ + kWord),
        right_(length_ + kWord),
        left_weights_(length_),
        right_weights_(length_) {
    offsets_.reserve(target.width);
    for (int64_t x = 0; x < target.width; ++x) {
      auto [index, fraction] = (source.columns.*place)(x);
      if (index < 0 || index >= source.width() - 1) fraction = 0;
      offsets_.push_back(std::clamp<int64_t>(index, 0, source.width() - 1) * target.channels);
      std::fill_n(&left_weights_[x * target.channels], target.channels, Weight(1 - fraction));
      std::fill_n(&right_weights_[x * target.channels], target.channels, Weight(fraction));
    }
  }

  void Run() {
    Row upper{.values = std::vector<int16_t>(length_)};
    Row lower = upper;
    for (int64_t y = 0; y < target_.height; ++y) {
      const auto [index, fraction] = (source_.rows.*place_)(y);
      if (lower.input == source_.Row(index)) std::swap(upper, lower);
      Resample(source_.Row(index), upper);
      Resample(source_.Row(index + 1), lower);
      Blend(upper.values.data(), Weight(1 - fraction), lower.values.data(), Weight(fraction),
            &target_.pixels[y * length_]);
    }
  }

 private:
  // A pixel of up to this many channels is moved as one word; the next overwrites the excess.
  static constexpr int64_t kWord = 4;

  struct Row {
    const uint8_t* input = nullptr;
    std::vector<int16_t> values;
  };

  static int16_t Weight(float share) { return static_cast<int16_t>(std::lrint(share * 2048)); }

  void Gather(const uint8_t* input) {
    const int64_t channels = target_.channels;
    const uint8_t* from = padded_.data();
    std::copy_n(input, source_.width() * channels, padded_.data());
    uint8_t* left = left_.data();
    uint8_t* right = right_.data();
    const auto move_pixels = [&](size_t bytes) {
      for (const int64_t offset : offsets_) {
        std::memcpy(left, from + offset, bytes);
        std::memcpy(right, from + offset + channels, bytes);
        left += channels;
        right += channels;
      }
    };
    if (channels <= kWord) {
      move_pixels(kWord);
    } else {
      move_pixels(channels);
    }
  }

  void Resample(const uint8_t* input, Row& row) {
    if (std::exchange(row.input, input) == input) return;
    Gather(input);
    const uint8_t* left = left_.data();
    const uint8_t* right = right_.data();
    const int16_t* left_weights = left_weights_.data();
    const int16_t* right_weights = right_weights_.data();
    int16_t* values = row.values.data();
#pragma omp simd
    for (int64_t i = 0; i < length_; ++i) {
      values[i] =
          static_cast<int16_t>((left[i] * left_weights[i] + right[i] * right_weights[i]) >> 4);
    }
  }

  void Blend(const int16_t* upper, int16_t upper_weight, const int16_t* lower, int16_t lower_weight,
             uint8_t* output) const {
#pragma omp simd
    for (int64_t i = 0; i < length_; ++i) {
      output[i] = ((upper[i] * upper_weight >> 16) + (lower[i] * lower_weight >> 16) + 2) >> 2;
    }
  }

  Source source_;
  Image& target_;
  Placement place_;
  int64_t length_;  // The number of values in an output row.
  std::vector<int64_t> offsets_;
  std::vector<uint8_t> padded_;
  std::vector<uint8_t> left_;
  std::vector<uint8_t> right_;
  std::vector<int16_t> left_weights_;
  std::vector<int16_t> right_weights_;
};

void ResizeNearest(const Source& source, Image& target) {
  const Axis& rows = source.rows;
  const Axis& columns = source.columns;
  std::vector<int64_t> offsets;
  for (int64_t x = 0; x < target.width; ++x) {
    const int64_t column = std::min(static_cast<int64_t>(columns.Edge(x)), source.width() - 1);
    for (int64_t c = 0; c < target.channels; ++c) offsets.push_back(column * target.channels + c);
  }
  uint8_t* next = target.pixels.data();
  for (int64_t y = 0; y < target.height; ++y) {
    const uint8_t* row = source.Row(static_cast<int64_t>(rows.Edge(y)));
    for (const int64_t offset : offsets) *next++ = row[offset];
  }
}

double Cubic(double distance) {
  constexpr double kA = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((kA + 2) * d - (kA + 3)) * d * d + 1 : kA * (((d - 5) * d + 8) * d - 4);
}

double Lanczos4(double distance) {
  const double angle = std::numbers::pi * distance;
  return angle == 0 ? 1 : 4 * std::sin(angle) * std::sin(angle / 4) / (angle * angle);
}

// Returns the weight of an input pixel at that distance from an output pixel's centre.
double WeightOf(Interpolation method, const Axis& axis, int64_t pixel, double distance) {
  if (method == Interpolation::kCubic) return Cubic(distance);
  if (method == Interpolation::kLanczos4) return Lanczos4(distance);
  if (pixel < 0 || pixel >= axis.extent()) return 0;  // Pillow does not repeat the edge.
  return std::max(1 - std::abs(distance) / std::max(axis.step(), 1.0), 0.0);
}

// Output pixel i is a weighted sum of the `taps` input pixels from first[i] on.
struct Filter {
  Filter(const Axis& axis, Interpolation method) {
    const bool area = method == Interpolation::kArea;
    taps = area                                    ? axis.widest()
           : method == Interpolation::kAntialiased ? 2 * (axis.widest() - 1)
           : method == Interpolation::kCubic       ? 4
                                                   : 8;
    weights.resize(axis.count() * taps);
    for (int64_t i = 0; i < axis.count(); ++i) {
      const Position centre = axis.Centre(i);
      first.push_back(area ? static_cast<int64_t>(axis.Edge(i)) : centre.index + 1 - taps / 2);
      float sum = 0;
      for (int64_t k = 0; k < taps; ++k) {
        const auto pixel = static_cast<double>(first[i] + k);
        const double covered =
            std::min(pixel + 1, axis.Edge(i + 1)) - std::max(pixel, axis.Edge(i));
        const double distance = pixel - static_cast<double>(centre.index) - centre.fraction;
        sum += weights[i * taps + k] = static_cast<float>(
            area ? std::max(covered, 0.0) : WeightOf(method, axis, first[i] + k, distance));
      }
      for (int64_t k = 0; k < taps; ++k) weights[i * taps + k] /= sum;
    }
  }

  int64_t taps;
  std::vector<int64_t> first;
  std::vector<float> weights;
};

// Filters a row whose edges are repeated for `filter.taps` pixels, four channels at a time.
void FilterRow(const float* row, const Filter& filter, int64_t channels, uint8_t* output) {
  const float* weights = filter.weights.data();
  for (const int64_t first : filter.first) {
    for (int64_t c = 0; c < channels; c += 4) {
      std::array<float, 4> sums{0.5, 0.5, 0.5, 0.5};
      for (int64_t k = 0; k < filter.taps; ++k) {
        const float* pixel = row + (first + k) * channels + c;
        for (int i = 0; i < 4; ++i) sums[i] += weights[k] * pixel[i];
      }
      for (int64_t i = 0; i < std::min<int64_t>(4, channels - c); ++i) {
        *output++ = std::clamp(static_cast<int>(sums[i]), 0, 255);
      }
    }
    weights += filter.taps;
  }
}

// Filters down the columns first, since that pass vectorises over whole rows.
void ResizeFiltered(const Source& source, Image& target, Interpolation method) {
  const Filter rows(source.rows, method);
  const Filter columns(source.columns, method);
  const int64_t channels = target.channels;
  const int64_t length = source.width() * channels;
  const int64_t margin = columns.taps * channels;
  std::vector<float> padded(margin + length + margin + 4);
  float* const sums = &padded[margin];
  for (int64_t y = 0; y < target.height; ++y) {
    std::fill_n(sums, length, 0.0F);
    for (int64_t k = 0; k < rows.taps; ++k) {
      const uint8_t* row = source.Row(rows.first[y] + k);
      const float weight = rows.weights[y * rows.taps + k];
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) sums[i] += weight * static_cast<float>(row[i]);
    }
    for (int64_t i = 0; i < margin; ++i) {
      sums[-1 - i] = sums[channels - 1 - i];
      sums[length + i] = sums[length + i - channels];
    }
    FilterRow(sums, columns, channels, &target.pixels[y * target.width * channels]);
  }
}

}  // namespace

Image Resize(const Image& image, const Rectangle& part, int64_t height, int64_t width,
             Interpolation method) {
  const Resampling plan{part, height, width, image.is_mask ? Interpolation::kNearest : method};
  Image target = ResizeWindow(image.pixels.data(), image.channels,
                              {0, 0, image.height, image.width}, plan, {0, 0, height, width});
  target.is_mask = image.is_mask;
  return target;
}

Rectangle InputOfWindow(const Resampling& plan, const Rectangle& window) {
  const Axis rows = RowsOf(plan, window);
  const Axis columns = ColumnsOf(plan, window);
  return {plan.part.top + rows.origin(), plan.part.left + columns.origin(), rows.extent(),
          columns.extent()};
}

Image ResizeWindow(const uint8_t* pixels, int64_t channels, const Rectangle& held,
                   const Resampling& plan, const Rectangle& window) {
  const auto& [part, height, width, method] = plan;
  const Rectangle input = InputOfWindow(plan, window);
  const int64_t stride = held.width * channels;
  const Source source{
      pixels + (input.top - held.top) * stride + (input.left - held.left) * channels, stride,
      RowsOf(plan, window), ColumnsOf(plan, window)};
  const int64_t length = window.width * channels;
  Image target{window.height, window.width, channels, std::vector<uint8_t>(window.height * length)};
  if (height == part.height && width == part.width) {
    const int64_t top = window.top - source.rows.origin();
    const int64_t left = window.left - source.columns.origin();
    for (int64_t y = 0; y < window.height; ++y) {
      std::copy_n(source.Row(top + y) + left * channels, length, &target.pixels[y * length]);
    }
  } else if (method == Interpolation::kLinear || (method == Interpolation::kAntialiased &&
                                                  height >= part.height && width >= part.width)) {
    LinearResizer(source, target, &Axis::Centre).Run();
  } else if (method == Interpolation::kArea && (height > part.height || width > part.width)) {
    LinearResizer(source, target, &Axis::Overlap).Run();
  } else if (method == Interpolation::kNearest) {
    ResizeNearest(source, target);
  } else {
    ResizeFiltered(source, target, method);
  }
  return target;
}

}  // namespace doppio
