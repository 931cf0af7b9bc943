// LayerNorm and GroupNorm on channels-last images.

#include "graph/ops/sample_norm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/channel_matrix.h"

namespace doppio::tuned {
namespace {

// Writes the gradients of the gains and the offsets, or adds them to those of the earlier slices.
template <typename GainAt, typename OffsetAt>
void StoreSums(const Operands& m, int64_t channels, GainAt dgain, OffsetAt doffset) {
  const auto store = [&](float* target, auto sum_at) {
    for (int64_t c = 0; target != nullptr && c < channels; ++c) {
      target[c] = static_cast<float>(m.first_slice ? sum_at(c) : target[c] + sum_at(c));
    }
  };
  store(m.out(1), dgain);
  store(m.out(2), doffset);
}

void NormalizePixels(const ops::SampleNorm& op, const ChannelMatrix& matrix, const Operands& m) {
  using Op = ops::SampleNorm;
  const simd::LayerNorm norm{matrix.channels(), op.epsilon, m.in(Op::kGain), m.in(Op::kOffset)};
  matrix.ForEachShare([&](Share rows) {
    matrix.simd().layer_norm.forward(norm, rows.size(), matrix.In(m, Op::kX, rows.begin),
                                     matrix.Out(m, rows.begin));
  });
}

void GradientOfPixels(const ops::SampleNorm& op, const ChannelMatrix& matrix, const Operands& m) {
  using Op = ops::SampleNormGrad;
  const simd::LayerNorm norm{matrix.channels(), op.epsilon, m.in(Op::kGain)};
  const ChannelMatrix::Totals sums =
      matrix.Sum(m, [&](int64_t row, int64_t rows, float* dgain, float* doffset) {
        matrix.simd().layer_norm.gradient(norm, rows, matrix.In(m, Op::kDy, row),
                                          matrix.In(m, Op::kX, row), matrix.Out(m, row), dgain,
                                          doffset);
      });
  StoreSums(
      m, matrix.channels(), [&](int64_t c) { return sums.firsts[c]; },
      [&](int64_t c) { return sums.seconds[c]; });
}

// Within one sample, GroupNorm is an affine map by channel, so BatchNorm's vector kernels serve it.
// One thread takes a sample through all passes, and so finds it in cache. All threads share a
// sample that is alone.
class GroupedSample {
 public:
  // Each sample has these vectors by channel in the workspace, from `vectors` on.
  enum Vector { kMean, kInverse, kScale, kSlope, kOffset, kGainGradient, kOffsetGradient, kCount };

  GroupedSample(const ops::SampleNorm& op, const ChannelMatrix& matrix, const Operands& m,
                float* vectors, Share rows)
      : matrix_(matrix),
        m_(m),
        vectors_(vectors),
        rows_(rows),
        epsilon_(op.epsilon),
        channels_(matrix.channels()),
        width_(channels_ / op.groups) {}

  void Forward() const {
    using Op = ops::SampleNorm;
    FindMoments(Op::kX, m_.in(Op::kGain));
    const simd::ChannelMap map{at(kMean), at(kScale), m_.in(Op::kOffset)};
    ForEachShare([&](Share rows) {
      matrix_.kernels().apply(map, rows.size(), channels_, matrix_.In(m_, Op::kX, rows.begin), {},
                              matrix_.Out(m_, rows.begin));
    });
  }

  void Backward() const {
    using Op = ops::SampleNormGrad;
    const float* gain = m_.in(Op::kGain);
    FindMoments(Op::kX, gain);
    const simd::ChannelMap map{at(kMean), at(kScale)};
    const ChannelMatrix::Totals totals = Sum(matrix_.ProductsAdder(m_, map));
    const auto terms = static_cast<double>(width_ * rows_.size());
    for (int64_t first = 0; first < channels_; first += width_) {
      const double inverse = at(kInverse)[first];
      double sum = 0;
      double product = 0;
      for (int64_t c = first; c < first + width_; ++c) {
        sum += at(kScale)[c] * totals.firsts[c];
        product += at(kScale)[c] * totals.seconds[c];
        at(kGainGradient)[c] = static_cast<float>(inverse * totals.seconds[c]);
        at(kOffsetGradient)[c] = static_cast<float>(totals.firsts[c]);
      }
      Fill(kSlope, first, -inverse * inverse * product / terms);
      Fill(kOffset, first, -sum / terms);
    }
    if (m_.out() == nullptr) return;
    ForEachShare([&](Share rows) {
      matrix_.kernels().gradient({map, at(kSlope), at(kOffset)}, rows.size(), channels_,
                                 matrix_.In(m_, Op::kDy, rows.begin),
                                 matrix_.In(m_, Op::kX, rows.begin), {},
                                 matrix_.Out(m_, rows.begin));
    });
  }

 private:
  float* at(Vector vector) const { return vectors_ + vector * channels_; }
  void Fill(Vector vector, int64_t first, double value) const {
    std::fill_n(at(vector) + first, width_, static_cast<float>(value));
  }

  template <typename Add>
  ChannelMatrix::Totals Sum(Add add) const {
    return matrix_.samples() == 1 ? matrix_.Sum(m_, add) : matrix_.SumOf(m_, rows_, add);
  }
  template <typename Body>
  void ForEachShare(Body body) const {
    matrix_.samples() == 1 ? matrix_.ForEachShare(body) : body(rows_);
  }

  // Fills kMean, kInverse and kScale. Moments around a guess of the mean need only one pass, and do
  // not cancel. The guess averages pixels from all over the sample.
  void FindMoments(size_t x, const float* gain) const {
    const int64_t picks = std::min<int64_t>(rows_.size(), 16);
    simd::Rows spread = matrix_.In(m_, x, rows_.begin);
    spread.step *= (rows_.size() - 1) / std::max<int64_t>(picks - 1, 1);
    float* mean = at(kMean);
    std::fill_n(mean, channels_, 0.0F);
    matrix_.kernels().add_products({}, picks, channels_, spread, {}, {}, mean, nullptr);
    const auto group_mean = [&](const auto* sums, int64_t first, int64_t rows) {
      return std::accumulate(sums + first, sums + first + width_, 0.0) /
             static_cast<double>(width_ * rows);
    };
    for (int64_t first = 0; first < channels_; first += width_) {
      Fill(kMean, first, group_mean(mean, first, picks));
    }
    const ChannelMatrix::Totals totals = Sum([&](int64_t row, int64_t rows, float* sums,
                                                 float* squares) {
      matrix_.kernels().add_moments(rows, channels_, matrix_.In(m_, x, row), mean, sums, squares);
    });
    for (int64_t first = 0; first < channels_; first += width_) {
      const double error = group_mean(totals.firsts, first, rows_.size());
      const double variance = group_mean(totals.seconds, first, rows_.size()) - error * error;
      Fill(kMean, first, mean[first] + error);
      Fill(kInverse, first, 1 / std::sqrt(std::max(variance, 0.0) + epsilon_));
    }
    for (int64_t c = 0; c < channels_; ++c) {
      at(kScale)[c] = at(kInverse)[c] * (gain != nullptr ? gain[c] : 1);
    }
  }

  const ChannelMatrix& matrix_;
  const Operands& m_;
  float* vectors_;
  Share rows_;
  float epsilon_;
  int64_t channels_;
  int64_t width_;  // The channels of a group.
};

// The samples' vectors come first in the workspace, and then what the matrix needs.
Kernel GroupNormKernel(const ops::SampleNorm& op, const ChannelMatrix& images, bool backward) {
  const int64_t step = RoundUp(GroupedSample::kCount * images.channels(), 16);
  Kernel kernel = images.MakeKernel([=](const ChannelMatrix& matrix, const Operands& m) {
    Operands rest = m;
    rest.workspace += matrix.samples() * step;
    const auto run = [&](int64_t n, Share rows) {
      const GroupedSample sample(op, matrix, rest, m.workspace + n * step, rows);
      backward ? sample.Backward() : sample.Forward();
    };
    matrix.samples() == 1 ? run(0, {0, matrix.rows()}) : matrix.ForEachSample(run);
    const auto sums_of = [&](GroupedSample::Vector vector) {
      return [&, terms = m.workspace + vector * matrix.channels()](int64_t c) {
        double sum = 0;
        for (int64_t n = 0; n < matrix.samples(); ++n) sum += terms[n * step + c];
        return sum;
      };
    };
    if (!backward) return;
    StoreSums(m, matrix.channels(), sums_of(GroupedSample::kGainGradient),
              sums_of(GroupedSample::kOffsetGradient));
  });
  kernel.workspace_floats += images.samples() * step;
  return kernel;
}

std::optional<Kernel> MakeKernel(const ops::SampleNorm& op, const KernelRequest& request) {
  const std::optional<ChannelMatrix> images = ChannelMatrix::Of(request);
  if (images && !op.by_pixel) return GroupNormKernel(op, *images, /*backward=*/false);
  return KernelOn(images, std::bind_front(NormalizePixels, op));
}
DOPPIO_REGISTER_KERNEL(kTuned, SampleNorm, .channels_last = Always, .keeps_bf16 = Always,
                       .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::SampleNormGrad& op, const KernelRequest& request) {
  const std::optional<ChannelMatrix> images = ChannelMatrix::Of(request);
  if (images && !op.forward.by_pixel)
    return GroupNormKernel(op.forward, *images, /*backward=*/true);
  return KernelOn(images, std::bind_front(GradientOfPixels, op.forward));
}
DOPPIO_REGISTER_KERNEL(kTuned, SampleNormGrad, .takes_pitch = AnyOperand);

}  // namespace
}  // namespace doppio::tuned
