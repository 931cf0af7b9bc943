// BatchNorm with its Scale, residual sum and activation. It makes two trips over the images each
// way: one for sums, one to apply them.

#include "graph/ops/normalization.h"

#include <algorithm>
#include <cmath>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/channel_matrix.h"

namespace doppio::tuned {
namespace {

void ComputeStatistics(const ChannelMatrix& matrix, const Operands& m) {
  // Moments around a guess of the mean need only one pass, and do not cancel as those around 0 do.
  // The guess averages pixels from all over the batch, since a corner can be far off.
  const int64_t picks = std::min<int64_t>(matrix.rows(), 16);
  simd::Rows spread = matrix.In(m, 0, 0);
  spread.step *= (matrix.rows() - 1) / std::max<int64_t>(picks - 1, 1);
  float* guess = matrix.Scratch(m, 0);
  std::fill_n(guess, matrix.channels(), 0.0F);
  matrix.kernels().add_products({}, picks, matrix.channels(), spread, {}, guess, nullptr);
  for (int64_t c = 0; c < matrix.channels(); ++c) guess[c] /= static_cast<float>(picks);

  const auto [firsts, seconds] =
      matrix.Sum(m, [&](int64_t row, int64_t count, float* first, float* second) {
        matrix.kernels().add_moments(count, matrix.channels(), matrix.In(m, 0, row), guess, first,
                                     second);
      });
  const auto rows = static_cast<double>(matrix.rows());
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const double error = firsts[c] / rows;
    m.out(0)[c] = static_cast<float>(guess[c] + error);
    m.out(1)[c] = static_cast<float>(std::max(seconds[c] / rows - error * error, 0.0));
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

void ApplyGradient(const simd::ChannelGradient& gradient, const ChannelMatrix& matrix,
                   const Operands& m) {
  using Op = ops::NormalizeGrad;
  if (m.out() == nullptr) return;
  matrix.ForEachShare([&](Share rows) {
    const auto in = [&](size_t index) { return matrix.In(m, index, rows.begin); };
    matrix.kernels().gradient(gradient, rows.size(), matrix.channels(), in(Op::kDy), in(Op::kX),
                              in(Op::kAddend), matrix.Out(m, rows.begin));
  });
}

std::optional<Kernel> MakeKernel(const ops::BatchStatistics& /*op*/, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), ComputeStatistics);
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
  using Op = ops::NormalizeGrad;
  return KernelOn(ChannelMatrix::Of(request), [op, forward = ForwardMap(op)](
                                                  const ChannelMatrix& matrix, const Operands& m) {
    const simd::ChannelMap map = forward.On(matrix, m);
    const GradientTerms terms{matrix.rows(),
                              op.epsilon,
                              m.in(Op::kVariance),
                              m.in(Op::kScale),
                              matrix.Scratch(m, 1),
                              matrix.Scratch(m, 2),
                              m.out(1),
                              m.out(2)};
    if (op.batch_statistics || m.out(1) != nullptr || m.out(2) != nullptr) {
      const auto [sums, products] = matrix.SumProducts(m, map);
      for (int64_t c = 0; c < matrix.channels(); ++c) terms.Set(c, sums[c], products[c]);
    }
    ApplyGradient(op.batch_statistics ? simd::ChannelGradient{map, terms.slopes, terms.offsets}
                                      : simd::ChannelGradient{map},
                  matrix, m);
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, NormalizeGrad, .fuses = ReadsChannelsLast,
                       .takes_pitch = AnyOperand);

}  // namespace
}  // namespace doppio::tuned
