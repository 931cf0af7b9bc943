// Ops by channel, on memory seen as [rows][channels]. BatchNorm with its Scale, residual sum and
// ReLU makes two trips through memory each way: one for sums, one to apply them.

#include "graph/ops/normalization.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"
#include "graph/ops/broadcast.h"

namespace doppio::tuned {
namespace {

class ChannelMatrix {
 public:
  // Returns nothing unless the channels are innermost in memory.
  static std::optional<ChannelMatrix> Of(const KernelRequest& request, int axis = 1, int axes = 1) {
    const Extents extents = request.in(0).Around(axis, axes);
    if (extents.inner != 1) return std::nullopt;
    return ChannelMatrix(request, extents);
  }

  int64_t rows() const { return rows_; }
  int64_t channels() const { return channels_; }
  const simd::ChannelKernels& kernels() const { return simd_->channels; }

  simd::Rows In(const Operands& m, size_t index, int64_t row) const {
    return index < inputs_.size() ? inputs_[index].On(m.in(index)).From(row) : simd::Rows{};
  }
  simd::Rows Out(const Operands& m, int64_t row) const { return output_.On(m.out()).From(row); }

  // Workspace: a few vectors by channel for the caller, then each thread's sums.
  float* Scratch(const Operands& m, int index) const { return m.workspace + index * step_; }

  template <typename Run>
  Kernel MakeKernel(Run run) const {
    return {[matrix = *this, run](const Operands& m) { run(matrix, m); },
            (kScratchVectors + kVectorsPerThread * threads_) * step_, simd_->name};
  }

  struct Totals {
    const double* firsts;
    const double* seconds;
  };

  // Calls add(row, rows, firsts, seconds) on blocks of rows, which adds in floats, and adds the
  // blocks in doubles. It goes from the last stretch of blocks to the first: the step before has
  // left the end in cache, and the next pass needs the start.
  template <typename Add>
  Totals Sum(const Operands& m, Add add) const {
    constexpr int64_t kBlockRows = 256;
    constexpr int64_t kStretchElements = 64 << 10;
    const auto block_of = [&](int part) {
      return Scratch(m, kScratchVectors + kVectorsPerThread * part);
    };
    const auto totals_of = [&](int part) {
      return reinterpret_cast<double*>(block_of(part) + 2 * step_);
    };
    const int parts = static_cast<int>(std::min<int64_t>(threads_, CeilDiv(rows_, grain_)));
    ForEachPart(parts, [&](int part) {
      const Share share = ShareOf(rows_, parts, part);
      float* block = block_of(part);
      double* totals = totals_of(part);
      std::fill_n(totals, 2 * step_, 0.0);
      const int64_t stretch = RoundUp(CeilDiv(kStretchElements, channels_), kBlockRows);
      for (int64_t end = share.end; end > share.begin; end -= stretch) {
        for (int64_t row = std::max(end - stretch, share.begin); row < end; row += kBlockRows) {
          std::fill_n(block, 2 * step_, 0.0F);
          add(row, std::min(kBlockRows, end - row), block, block + step_);
          for (int64_t i = 0; i < 2 * step_; ++i) totals[i] += block[i];
        }
      }
    });
    double* totals = totals_of(0);
    ParallelFor(threads_, 2 * step_, RoundUp(CeilDiv(kElementGrain / 2, parts), 8),
                [&](Share some) {
                  for (int part = 1; part < parts; ++part) {
                    const double* terms = totals_of(part);
                    for (int64_t i = some.begin; i < some.end; ++i) totals[i] += terms[i];
                  }
                });
    return {totals, totals + step_};
  }

  // The sums of the first input, and of its products with the second if there is one.
  Totals SumProducts(const Operands& m, const simd::ChannelMap& forward) const {
    return Sum(m, [&](int64_t row, int64_t rows, float* sums, float* products) {
      kernels().add_products(forward, rows, channels_, In(m, 0, row), In(m, 1, row), sums,
                             products);
    });
  }

  template <typename Body>
  void ForEachShare(Body body) const {
    ParallelFor(threads_, rows_, grain_, body);
  }

  // Maps the first input to the output, and adds input `addend` if there is one.
  void Apply(const Operands& m, const simd::ChannelMap& map, size_t addend) const {
    ForEachShare([&](Share rows) {
      kernels().apply(map, rows.size(), channels_, In(m, 0, rows.begin), In(m, addend, rows.begin),
                      Out(m, rows.begin));
    });
  }

 private:
  static constexpr int kScratchVectors = 3;
  static constexpr int kVectorsPerThread = 6;  // Two vectors of floats, and two of doubles.

  ChannelMatrix(const KernelRequest& request, const Extents& extents)
      : simd_(&request.simd_for(request.in(0))),
        threads_(request.threads()),
        rows_(extents.outer),
        channels_(extents.middle),
        step_(RoundUp(channels_, 16)),
        grain_(CeilDiv(kElementGrain, channels_)) {
    const auto rows_of = [&](ValueId value) {
      const int64_t pitch = value == kNoValue ? 0 : request.graph.spec(value).pitch;
      return Images{nullptr, pitch != 0 ? pitch : channels_, simd_->element_bytes};
    };
    for (const ValueId input : request.node.inputs) inputs_.push_back(rows_of(input));
    output_ = rows_of(request.node.outputs[0]);
  }

  const simd::Kernels* simd_;
  int threads_;
  int64_t rows_;
  int64_t channels_;
  int64_t step_;
  int64_t grain_;
  std::vector<Images> inputs_;
  Images output_;
};

template <typename Run>
std::optional<Kernel> KernelOn(const std::optional<ChannelMatrix>& matrix, Run run) {
  return matrix ? std::optional(matrix->MakeKernel(run)) : std::nullopt;
}

void ComputeStatistics(const ChannelMatrix& matrix, const Operands& m) {
  // Moments around a guess of the mean need only one pass, and do not cancel as those around 0 do.
  // The guess averages pixels from all over the batch, since a corner can be far off.
  constexpr int64_t kSamples = 16;
  float* guess = matrix.Scratch(m, 0);
  std::fill_n(guess, matrix.channels(), 0.0F);
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t row = (matrix.rows() - 1) * i / (kSamples - 1);
    matrix.kernels().add_products({}, 1, matrix.channels(), matrix.In(m, 0, row), {}, guess,
                                  nullptr);
  }
  for (int64_t c = 0; c < matrix.channels(); ++c) guess[c] /= kSamples;

  const auto [sums, squares] =
      matrix.Sum(m, [&](int64_t row, int64_t rows, float* first, float* second) {
        matrix.kernels().add_moments(rows, matrix.channels(), matrix.In(m, 0, row), guess, first,
                                     second);
      });
  const auto count = static_cast<double>(matrix.rows());
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const double error = sums[c] / count;
    m.out(0)[c] = static_cast<float>(guess[c] + error);
    m.out(1)[c] = static_cast<float>(std::max(squares[c] / count - error * error, 0.0));
  }
}

// What Normalize does to x, from the operands of that op or of its gradient.
template <typename Op>
simd::ChannelMap ForwardMap(const Op& op, const ChannelMatrix& matrix, const Operands& m) {
  float* gains = matrix.Scratch(m, 0);
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const float scale = m.in(Op::kScale) != nullptr ? m.in(Op::kScale)[c] : 1;
    gains[c] = scale / std::sqrt(m.in(Op::kVariance)[c] + op.epsilon);
  }
  return {m.in(Op::kMean), gains, m.in(Op::kShift), op.relu};
}

void Normalize(const ops::Normalize& op, const ChannelMatrix& matrix, const Operands& m) {
  matrix.Apply(m, ForwardMap(op, matrix, m), ops::Normalize::kAddend);
}

// dx is affine in dy and x. Its terms in x and its offset come from the batch's statistics.
void NormalizeGradient(const ops::NormalizeGrad& op, const ChannelMatrix& matrix,
                       const Operands& m) {
  using Op = ops::NormalizeGrad;
  simd::ChannelGradient gradient{ForwardMap(op, matrix, m)};
  if (op.batch_statistics || m.out(1) != nullptr || m.out(2) != nullptr) {
    float* slopes = matrix.Scratch(m, 1);
    float* offsets = matrix.Scratch(m, 2);
    const auto [sums, products] = matrix.SumProducts(m, gradient.forward);
    const auto count = static_cast<double>(matrix.rows());
    for (int64_t c = 0; c < matrix.channels(); ++c) {
      const double inverse =
          1 / std::sqrt(static_cast<double>(m.in(Op::kVariance)[c] + op.epsilon));
      const double gain = gradient.forward.scale[c];
      slopes[c] = static_cast<float>(-gain * inverse * inverse * products[c] / count);
      offsets[c] = static_cast<float>(-gain * sums[c] / count);
      if (m.out(1) != nullptr) m.out(1)[c] = static_cast<float>(products[c] * inverse);
      if (m.out(2) != nullptr) m.out(2)[c] = static_cast<float>(sums[c]);
    }
    if (op.batch_statistics) gradient = {gradient.forward, slopes, offsets};
  }
  if (m.out() == nullptr) return;
  matrix.ForEachShare([&](Share rows) {
    const auto in = [&](size_t index) { return matrix.In(m, index, rows.begin); };
    matrix.kernels().gradient(gradient, rows.size(), matrix.channels(), in(Op::kDy), in(Op::kX),
                              in(Op::kAddend), matrix.Out(m, rows.begin));
  });
}

template <typename Kind>
bool IsPerChannel(const KernelRequest& request) {
  return request.op<Kind>().axis == 1 && request.op<Kind>().axes == 1;
}

template <typename Kind>
bool AnyOperandIfPerChannel(const KernelRequest& request, ValueId /*operand*/) {
  return IsPerChannel<Kind>(request);
}

std::optional<Kernel> MakeKernel(const ops::BatchStatistics& /*op*/, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), ComputeStatistics);
}
DOPPIO_REGISTER_KERNEL(kTuned, BatchStatistics, .channels_last = Always, .keeps_bf16 = Always,
                       .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::Normalize& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), std::bind_front(Normalize, op));
}
DOPPIO_REGISTER_KERNEL(kTuned, Normalize, .channels_last = Always, .keeps_bf16 = Always,
                       .fuses = Always, .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), std::bind_front(NormalizeGradient, op));
}
DOPPIO_REGISTER_KERNEL(kTuned, NormalizeGrad, .fuses = ReadsChannelsLast,
                       .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::Affine& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request, op.axis, op.axes), [](const ChannelMatrix& matrix,
                                                                   const Operands& m) {
    using Op = ops::Affine;
    matrix.Apply(m, {.scale = m.in(Op::kScale), .shift = m.in(Op::kShift)}, m.inputs.size());
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, Affine, .keeps_bf16 = IsPerChannel<ops::Affine>,
                       .takes_pitch = AnyOperandIfPerChannel<ops::Affine>);

std::optional<Kernel> MakeKernel(const ops::SumAround& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request, op.axis, op.axes),
                  [](const ChannelMatrix& matrix, const Operands& m) {
                    const auto [sums, products] = matrix.SumProducts(m, {});
                    std::copy_n(m.in(1) != nullptr ? products : sums, matrix.channels(), m.out());
                  });
}
DOPPIO_REGISTER_KERNEL(kTuned, SumAround, .takes_pitch = AnyOperandIfPerChannel<ops::SumAround>);

}  // namespace
}  // namespace doppio::tuned
