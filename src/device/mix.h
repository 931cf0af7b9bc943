#pragma once

#include <cmath>

#include "device/formulas.h"
#include "device/operands.h"
#include "graph/ops/mix.h"

// What Mix draws and computes, on every device. Only a template can be constexpr with <cmath>, and
// nvcc needs that to compile it for the GPU.
namespace doppio {

// Returns the logarithm of a gamma variate of shape alpha + 1, by Marsaglia and Tsang's method.
template <typename = void>
constexpr float LogOfGammaVariate(RandomStream random, float alpha) {
  constexpr uint64_t kTries = 32;  // Each succeeds 19 times in 20.
  const float d = alpha + 2.0F / 3;
  for (uint64_t i = 0; i < kTries; ++i) {
    const float z = random.Normal(2 * i);
    const float root = 1 + z / std::sqrt(9 * d);
    if (root <= 0) continue;
    const float log_cube = 3 * std::log(root);
    const float bound = z * z / 2 + d * (1 - root * root * root + log_cube);
    if (std::log(1 - random.Uniform(2 * i + 1)) < bound) return std::log(d) + log_cube;
  }
  return std::log(d);
}

// Returns a variate of Beta(alpha, alpha), which is one gamma variate's share of two. A variate of
// shape alpha is one of shape alpha + 1 times u^(1 / alpha). That underflows for a small alpha, so
// this works with logarithms.
template <typename = void>
constexpr float BetaVariate(RandomStream random, float alpha) {
  const float log_ratio = LogOfGammaVariate(random.Fork(uint64_t{0}), alpha) -
                          LogOfGammaVariate(random.Fork(uint64_t{1}), alpha) +
                          std::log((1 - random.Uniform(0)) / (1 - random.Uniform(1))) / alpha;
  return 1 / (1 + std::exp(log_ratio));
}

// How a sample is mixed: within a box it is its partner, and elsewhere a blend of the two.
struct MixDraw {
  float own = 1;  // The sample's weight in the blend.
  int32_t top = 0;
  int32_t bottom = 0;
  int32_t left = 0;
  int32_t right = 0;
};
static_assert(sizeof(MixDraw) == ops::Mix::kDrawFloats * sizeof(float));

// A batch in either layout. A sample is [planes][height][width][run]; one that is no image is a
// single pixel.
class MixedBatch {
 public:
  explicit MixedBatch(const TensorSpec& x)
      : samples_(static_cast<int32_t>(x.shape[0])),
        size_(static_cast<int32_t>(x.shape.CountFrom(1))),
        height_(x.shape.rank() == 4 ? static_cast<int32_t>(x.shape[2]) : 1),
        width_(x.shape.rank() == 4 ? static_cast<int32_t>(x.shape[3]) : 1),
        run_(x.layout == Layout::kChannelsLast ? static_cast<int32_t>(x.shape[1]) : 1) {}

  constexpr int32_t samples() const { return samples_; }
  constexpr int32_t size() const { return size_; }
  constexpr int32_t height() const { return height_; }
  constexpr int32_t width() const { return width_; }
  constexpr int32_t PartnerOf(int32_t n) const { return (n == 0 ? samples_ : n) - 1; }

  // Calls visit(first element, count) for each line of the box, within a sample.
  template <typename Visit>
  void ForEachLine(const MixDraw& draw, Visit visit) const {
    for (int32_t plane = 0; draw.top < draw.bottom && plane < size_;
         plane += height_ * width_ * run_) {
      for (int32_t row = draw.top; row < draw.bottom; ++row) {
        visit(plane + (row * width_ + draw.left) * run_, (draw.right - draw.left) * run_);
      }
    }
  }

  // These two give element i of the batch.
  constexpr float Mixed(const MixDraw* draws, const float* x, int32_t i) const {
    const int32_t n = i / size_;
    const float own = OwnWeight(draws[n], i % size_);
    return own * x[i] + (1 - own) * x[PartnerOf(n) * size_ + i % size_];
  }
  constexpr float Gradient(const MixDraw* draws, const float* dy, int32_t i) const {
    const int32_t element = i % size_;
    const int32_t next = (i / size_ + 1) % samples_;
    return OwnWeight(draws[i / size_], element) * dy[i] +
           (1 - OwnWeight(draws[next], element)) * dy[next * size_ + element];
  }

  // Returns the target of class c. Each of the two labels counts by its sample's share of the mix.
  constexpr float Target(const MixDraw& draw, int32_t c, int32_t label, int32_t partners) const {
    const auto box = static_cast<float>((draw.bottom - draw.top) * (draw.right - draw.left));
    const float own = draw.own * (1 - box / static_cast<float>(height_ * width_));
    return (c == label ? own : 0) + (c == partners ? 1 - own : 0);
  }

 private:
  constexpr float OwnWeight(const MixDraw& draw, int32_t element) const {
    const int32_t row = element / run_ / width_ % height_;
    const int32_t column = element / run_ % width_;
    const bool is_in_box =
        row >= draw.top && row < draw.bottom && column >= draw.left && column < draw.right;
    return is_in_box ? 0 : draw.own;
  }

  int32_t samples_;
  int32_t size_;
  int32_t height_;
  int32_t width_;
  int32_t run_;
};

class MixSampler {
 public:
  MixSampler(const ops::Mix& op, const MixedBatch& batch)
      : batch_(batch),
        stream_(StreamLabel("mix", op.stream)),
        mixup_alpha_(op.mixup_alpha),
        cutmix_alpha_(op.cutmix_alpha),
        probability_(op.probability) {}

  // Returns the draw of sample n of the shard with that serial.
  template <typename = void>
  constexpr MixDraw Draw(uint64_t seed, int64_t serial, int32_t n) const {
    const RandomStream random =
        RandomStream(seed).Fork(stream_).Fork(serial * batch_.samples() + n);
    if (random.Uniform(0) >= probability_) return {};
    const bool cuts = cutmix_alpha_ > 0 && (mixup_alpha_ == 0 || random.Below(1, 2) == 1);
    const float own = BetaVariate(random.Fork(uint64_t{0}), cuts ? cutmix_alpha_ : mixup_alpha_);
    if (!cuts) return {own};
    // The box has the image's proportions and any pixel as its centre, and ends at the border.
    const float half = std::sqrt(1 - own) / 2;
    const auto row = static_cast<int32_t>(random.Below(2, batch_.height()));
    const auto column = static_cast<int32_t>(random.Below(3, batch_.width()));
    const auto rows = static_cast<int32_t>(half * static_cast<float>(batch_.height()));
    const auto columns = static_cast<int32_t>(half * static_cast<float>(batch_.width()));
    return {1, Within(row - rows, batch_.height()), Within(row + rows, batch_.height()),
            Within(column - columns, batch_.width()), Within(column + columns, batch_.width())};
  }

 private:
  static constexpr int32_t Within(int32_t position, int32_t extent) {
    return position < 0 ? 0 : position > extent ? extent : position;
  }

  MixedBatch batch_;
  uint64_t stream_;
  float mixup_alpha_;
  float cutmix_alpha_;
  float probability_;
};

}  // namespace doppio
