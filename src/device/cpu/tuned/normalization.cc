// BatchNorm with its Scale, residual sum and activation. It makes two trips over the images each
// way: one for sums, one to apply them. Each can be a step in the loop of a neighbouring layer.

#include "graph/ops/normalization.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/lanes.h"
#include "device/cpu/tuned/channel_matrix.h"

namespace doppio::tuned {
namespace {

// Moments around a guess of the mean need only one pass, and do not cancel as those around 0 do.
// The guess averages pixels that lie far apart, since a corner can be far off.
void GuessMeans(const ChannelMatrix& matrix, const Operands& m, float* guess) {
  const int64_t picks = std::min<int64_t>(matrix.rows(), 16);
  simd::Rows spread = matrix.In(m, 0, 0);
  spread.step *= (matrix.rows() - 1) / std::max<int64_t>(picks - 1, 1);
  std::fill_n(guess, matrix.channels(), 0.0F);
  matrix.kernels().add_products({}, picks, matrix.channels(), spread, {}, {}, guess, nullptr);
  for (int64_t c = 0; c < matrix.channels(); ++c) guess[c] /= static_cast<float>(picks);
}

void ComputeStatistics(const ChannelMatrix& matrix, const Operands& m) {
  float* guess = matrix.Scratch(m, 0);
  float& slices = *matrix.Scratch(m, 1);
  if (m.first_slice) GuessMeans(matrix, m, guess);
  slices = m.first_slice ? 1 : slices + 1;
  const auto [firsts, seconds] =
      matrix.SumOverSlices(m, [&](int64_t row, int64_t count, float* first, float* second) {
        matrix.kernels().add_moments(count, matrix.channels(), matrix.In(m, 0, row), guess, first,
                                     second);
      });
  if (!m.last_slice) return;
  const double rows = static_cast<double>(matrix.rows()) * slices;
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const double error = firsts[c] / rows;
    m.out(0)[c] = static_cast<float>(guess[c] + error);
    m.out(1)[c] = static_cast<float>(std::max(seconds[c] / rows - error * error, 0.0));
  }
}

// Pools the means and the variances of two samples.
void MergeStatistics(int64_t channels, std::array<float*, 2> totals,
                     std::array<const float*, 2> lane, float share) {
  float* means = totals[0];
  float* variances = totals[1];
#pragma omp simd
  for (int64_t c = 0; c < channels; ++c) {
    const float gap = lane[0][c] - means[c];
    means[c] += share * gap;
    variances[c] = (1 - share) * (variances[c] + share * gap * gap) + share * lane[1][c];
  }
}

// What Normalize does to x, from the operands of that op or of its gradient.
template <typename Op>
class ForwardMap {
 public:
  explicit ForwardMap(const Op& op) : op_(op) {
    if (op.activation) function_ = FunctionOf(*op.activation);
  }

  // The result lives as long as this object.
  simd::ChannelMap On(const ChannelMatrix& matrix, const Operands& m) const {
    float* gains = matrix.Scratch(m, 0);
    for (int64_t c = 0; m.first_slice && c < matrix.channels(); ++c) {
      const float scale = m.in(Op::kScale) != nullptr ? m.in(Op::kScale)[c] : 1;
      gains[c] = scale / std::sqrt(m.in(Op::kVariance)[c] + op_.epsilon);
    }
    return {m.in(Op::kMean), gains, m.in(Op::kShift), op_.relu,
            op_.activation ? &function_ : nullptr};
  }

 private:
  Op op_;
  simd::Function function_;
};

// Turns the batch's sums of dy and of dy * (x - mean) into the gradients of the scale and the
// shift, and into the terms by which the statistics make dx affine in x.
struct GradientTerms {
  int64_t count;
  float epsilon;
  const float* variance;
  const float* scale;
  float* slopes;
  float* offsets;
  float* dscale;
  float* dshift;

  void Set(int64_t c, double sum, double product) const {
    const double inverse = 1 / std::sqrt(static_cast<double>(variance[c] + epsilon));
    const double share = (scale != nullptr ? scale[c] : 1) * inverse / static_cast<double>(count);
    slopes[c] = static_cast<float>(-share * inverse * inverse * product);
    offsets[c] = static_cast<float>(-share * sum);
    if (dscale != nullptr) dscale[c] = static_cast<float>(product * inverse);
    if (dshift != nullptr) dshift[c] = static_cast<float>(sum);
  }
};

bool OnlySums(const Node& node) {
  return node.output(ops::NormalizeGrad::kTermsOutput) != kNoValue;
}

class NormalizeGradient {
  using Op = ops::NormalizeGrad;

 public:
  NormalizeGradient(const Op& op, const KernelRequest& request)
      : op_(op), forward_(op), slices_(SlicesOf(request)), only_sums_(OnlySums(request.node)) {}

  void operator()(const ChannelMatrix& matrix, const Operands& m) const {
    const simd::ChannelMap map = forward_.On(matrix, m);
    const float* terms = m.in(Op::kTerms);
    if (terms == nullptr && (op_.batch_statistics || m.out(1) != nullptr || m.out(2) != nullptr)) {
      terms = Sum(matrix, m, map);
    }
    if (only_sums_ || m.out() == nullptr) return;
    const simd::ChannelGradient gradient =
        op_.batch_statistics ? simd::ChannelGradient{map, terms, terms + matrix.channels()}
                             : simd::ChannelGradient{map};
    matrix.ForEachShare([&](Share rows) {
      const auto in = [&](size_t index) { return matrix.In(m, index, rows.begin); };
      matrix.kernels().gradient(gradient, rows.size(), matrix.channels(), in(Op::kDy), in(Op::kX),
                                in(Op::kAddend), matrix.Out(m, rows.begin));
    });
  }

 private:
  // Returns the terms. They are linear in the sums, so those of the lanes add up.
  const float* Sum(const ChannelMatrix& matrix, const Operands& m,
                   const simd::ChannelMap& map) const {
    const auto [sums, products] =
        matrix.SumOverSlices(m, [&](int64_t row, int64_t rows, float* firsts, float* seconds) {
          matrix.kernels().add_products(
              map, rows, matrix.channels(), matrix.In(m, Op::kDy, row), matrix.In(m, Op::kX, row),
              only_sums_ ? matrix.Out(m, row) : simd::Rows{}, firsts, seconds);
        });
    float* slopes = only_sums_ ? m.out(Op::kTermsOutput) : matrix.Scratch(m, 1);
    const GradientTerms terms{matrix.rows() * slices_,
                              op_.epsilon,
                              m.in(Op::kVariance),
                              m.in(Op::kScale),
                              slopes,
                              slopes + matrix.channels(),
                              m.out(1),
                              m.out(2)};
    for (int64_t c = 0; m.last_slice && c < matrix.channels(); ++c) {
      terms.Set(c, sums[c], products[c]);
    }
    return slopes;
  }

  Op op_;
  ForwardMap<Op> forward_;
  int64_t slices_;
  bool only_sums_;
};

// Without the terms, dx needs the sums over the whole batch first.
int64_t LeastGradientSlice(const KernelRequest& request) {
  const Node& node = request.node;
  const bool has_two_passes = request.op<ops::NormalizeGrad>().batch_statistics &&
                              node.output(0) != kNoValue && !OnlySums(node) &&
                              node.input(ops::NormalizeGrad::kTerms) == kNoValue;
  return has_two_passes ? 0 : 1;
}

std::optional<Kernel> MakeKernel(const ops::BatchStatistics& /*op*/, const KernelRequest& request) {
  std::optional<Kernel> kernel = KernelOn(ChannelMatrix::Of(request), ComputeStatistics);
  if (kernel) kernel->merge = MergeStatistics;
  return kernel;
}
DOPPIO_REGISTER_KERNEL(kTuned, BatchStatistics, .channels_last = Always, .keeps_bf16 = Always,
                       .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::Normalize& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request),
                  [forward = ForwardMap(op)](const ChannelMatrix& matrix, const Operands& m) {
                    matrix.Apply(m, forward.On(matrix, m), ops::Normalize::kAddend);
                  });
}
DOPPIO_REGISTER_KERNEL(kTuned, Normalize, .channels_last = Always, .keeps_bf16 = Always,
                       .fuses = Always, .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), NormalizeGradient(op, request));
}
DOPPIO_REGISTER_KERNEL(kTuned, NormalizeGrad, .fuses = ReadsChannelsLast, .takes_pitch = AnyOperand,
                       .least_slice = LeastGradientSlice);

}  // namespace
}  // namespace doppio::tuned
