// Sums by channel, and BatchNorm: as on the CPU, one trip through memory for its sums and one to
// apply them with the Scale, the residual and the ReLU.

#include "graph/ops/normalization.h"

#include "device/activations.h"
#include "device/cuda/kernels/indexing.h"
#include "graph/ops/broadcast.h"

namespace doppio::cuda {
namespace {

Kernel MakeKernel(const ops::SumAround& op, const KernelRequest& request) {
  const Around around(request.in(0).Around(op.axis, op.axes));
  return {[around](const Operands& m) {
            const Reals a = m.reals_in(0);
            const Reals b = m.reals_in(1);
            float* y = m.out();
            Reduce(
                m.stream, around.OverPositions(), m.workspace,
                [=] DOPPIO_DEVICE(Index c, Index position) {
                  const Index i = around.At(position, c);
                  return Pair{b.present() ? a[i] * b[i] : a[i], 0};
                },
                [=] DOPPIO_DEVICE(Index c, Pair sum) { y[c] = sum.first; });
          },
          around.OverPositions().workspace_floats()};
}
DOPPIO_REGISTER_CUDA_KERNEL(SumAround);

Kernel MakeKernel(const ops::SumOfSquares& op, const KernelRequest& request) {
  const Reduction all(1, request.in(0).count(), false);
  const float factor = op.factor;
  return {[=](const Operands& m) {
            const float* x = m.in(0);
            float* y = m.out();
            Reduce(
                m.stream, all, m.workspace,
                [=] DOPPIO_DEVICE(Index, Index i) {
                  return Pair{x[i] * x[i], 0};
                },
                [=] DOPPIO_DEVICE(Index, Pair sum) { *y = factor * sum.first; });
          },
          all.workspace_floats()};
}
DOPPIO_REGISTER_CUDA_KERNEL(SumOfSquares);

Kernel MakeKernel(const ops::BatchStatistics& /*op*/, const KernelRequest& request) {
  const Around around(request.in(0).Around(1));
  const int64_t partial_floats = around.OverPositions().workspace_floats();
  return {
      [=](const Operands& m) {
        const Reals x = m.reals_in(0);
        float* mean = m.out(0);
        float* variance = m.out(1);
        // Moments around a guess of the mean need one pass, and do not cancel.
        float* guess = m.workspace + partial_floats;
        Map(m.stream, around.middle(), [=] DOPPIO_DEVICE(Index c) {
          constexpr uint64_t kSamples = 16;
          float sum = 0;
          for (uint64_t i = 0; i < kSamples; ++i) {
            sum +=
                x[around.At(static_cast<Index>((around.positions() - 1) * i / (kSamples - 1)), c)];
          }
          guess[c] = sum / kSamples;
        });
        Reduce(
            m.stream, around.OverPositions(), m.workspace,
            [=] DOPPIO_DEVICE(Index c, Index position) {
              const float offset = x[around.At(position, c)] - guess[c];
              return Pair{offset, offset * offset};
            },
            [=] DOPPIO_DEVICE(Index c, Pair sums) {
              const auto count = static_cast<float>(around.positions());
              const float error = sums.first / count;
              mean[c] = guess[c] + error;
              variance[c] = Rectified(sums.second / count - error * error);
            });
      },
      partial_floats + around.middle()};
}
DOPPIO_REGISTER_CUDA_KERNEL(BatchStatistics, .bf16 = Bf16Rule::kLikeFirstInput);

Kernel MakeKernel(const ops::StoredStatistics& /*op*/, const KernelRequest& request) {
  const int64_t channels = request.out().count();
  return {[channels](const Operands& m) {
    const float* means = m.in(0);
    const float* variances = m.in(1);
    const float* weight = m.in(2);
    float* mean = m.out(0);
    float* variance = m.out(1);
    Map(m.stream, channels, [=] DOPPIO_DEVICE(Index c) {
      const float factor = *weight == 0 ? 0 : 1 / *weight;
      mean[c] = factor * means[c];
      variance[c] = factor * variances[c];
    });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(StoredStatistics);

Kernel MakeKernel(const ops::Normalize& op, const KernelRequest& request) {
  using Op = ops::Normalize;
  const Around around(request.in(0).Around(1));
  const float epsilon = op.epsilon;
  const bool relu = op.relu;
  const bool activates = op.activation.has_value();
  const ops::Activation activation = op.activation.value_or(ops::Activation{});
  return {[=](const Operands& m) {
    const Reals x = m.reals_in(Op::kX);
    const float* mean = m.in(Op::kMean);
    const float* variance = m.in(Op::kVariance);
    const float* scale = m.in(Op::kScale);
    const float* shift = m.in(Op::kShift);
    const Epilogue epilogue{.addend = m.reals_in(Op::kAddend), .relu = relu};
    const Reals y = m.reals_out();
    Map(m.stream, around.count(), [=] DOPPIO_DEVICE(Index i) {
      const Index c = around.MiddleOf(i);
      const float gain = InverseSqrt(variance[c] + epsilon) * (scale != nullptr ? scale[c] : 1);
      const float normal = (x[i] - mean[c]) * gain + (shift != nullptr ? shift[c] : 0);
      y.Set(i, activates ? Activate(activation, normal) : Finished(normal, epilogue, i));
    });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(Normalize, .fuses = true, .bf16 = Bf16Rule::kLikeFirstInput);

// dx = gain * (dy - mean of dy - (x - mean) * slope); the last two come through the statistics.
struct NormalizeGradient {
  Around around;
  float epsilon;
  bool batch_statistics;
  bool activates;
  ops::Activation activation;
  Reals dy;
  Reals x;
  const float* mean;
  const float* variance;
  const float* scale;
  const float* shift;
  Pair* corrections;  // The mean of dy and the slope, by channel.

  DOPPIO_DEVICE float GainOf(Index c) const {
    return InverseSqrt(variance[c] + epsilon) * (scale != nullptr ? scale[c] : 1);
  }
  // The gradient of element i before any activation.
  DOPPIO_DEVICE float DyAt(Index i, Index c) const {
    if (!activates) return dy[i];
    const float normal = (x[i] - mean[c]) * GainOf(c) + (shift != nullptr ? shift[c] : 0);
    return dy[i] * SlopeAtInput(activation, normal);
  }
};

void SumGradient(const Operands& m, NormalizeGradient g) {
  float* dscale = m.out(1);
  float* dshift = m.out(2);
  Reduce(
      m.stream, g.around.OverPositions(), m.workspace,
      [=] DOPPIO_DEVICE(Index c, Index position) {
        const Index i = g.around.At(position, c);
        const float dy = g.DyAt(i, c);
        return Pair{dy, dy * (g.x[i] - g.mean[c])};
      },
      [=] DOPPIO_DEVICE(Index c, Pair sums) {
        const float inverse = InverseSqrt(g.variance[c] + g.epsilon);
        const auto count = static_cast<float>(g.around.positions());
        g.corrections[c] = {sums.first / count, sums.second * inverse * inverse / count};
        if (dscale != nullptr) dscale[c] = sums.second * inverse;
        if (dshift != nullptr) dshift[c] = sums.first;
      });
}

void ApplyGradient(const Operands& m, NormalizeGradient g) {
  const Reals dx = m.reals_out();
  Map(m.stream, g.around.count(), [=] DOPPIO_DEVICE(Index i) {
    const Index c = g.around.MiddleOf(i);
    float gradient = g.DyAt(i, c);
    if (g.batch_statistics)
      gradient -= g.corrections[c].first + (g.x[i] - g.mean[c]) * g.corrections[c].second;
    dx.Set(i, gradient * g.GainOf(c));
  });
}

Kernel MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request) {
  using Op = ops::NormalizeGrad;
  const Around around(request.in(0).Around(1));
  const int64_t partial_floats = around.OverPositions().workspace_floats();
  return {[=](const Operands& m) {
            const NormalizeGradient g{around,
                                      op.epsilon,
                                      op.batch_statistics,
                                      op.activation.has_value(),
                                      op.activation.value_or(ops::Activation{}),
                                      m.reals_in(Op::kDy),
                                      m.reals_in(Op::kX),
                                      m.in(Op::kMean),
                                      m.in(Op::kVariance),
                                      m.in(Op::kScale),
                                      m.in(Op::kShift),
                                      reinterpret_cast<Pair*>(m.workspace + partial_floats)};
            if (op.batch_statistics || m.out(1) != nullptr || m.out(2) != nullptr)
              SumGradient(m, g);
            if (m.out() != nullptr) ApplyGradient(m, g);
          },
          partial_floats + 2 * around.middle()};
}
DOPPIO_REGISTER_CUDA_KERNEL(NormalizeGrad);

}  // namespace
}  // namespace doppio::cuda
