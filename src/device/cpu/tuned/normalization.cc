// Ops by channel, on memory seen as [rows][channels]. BatchNorm with its Scale, residual sum and
// ReLU makes two trips through memory each way: one for sums, one to apply them.

#include <algorithm>
#include <cmath>

#include "device/cpu/tuned/images.h"
#include "device/cpu/tuned/kernels.h"

namespace doppio::tuned {
namespace {

class ChannelMatrix {
 public:
  // Nothing unless the channels are innermost.
  static std::optional<ChannelMatrix> Of(const KernelRequest& request, int axis = 1, int axes = 1) {
    const Extents extents = request.in(0).Around(axis, axes);
    if (extents.inner != 1) return std::nullopt;
    return ChannelMatrix(request, extents);
  }

  int64_t rows() const { return rows_; }
  int64_t channels() const { return channels_; }
  const simd::ChannelKernels& kernels() const { return simd_->channels; }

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

  // Calls add(offset, rows, firsts, seconds) on blocks of rows, which adds in floats, and adds the
  // blocks in doubles.
  template <typename Add>
  Totals Sum(const Operands& m, Add add) const {
    constexpr int64_t kBlockRows = 256;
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
      for (int64_t row = share.begin; row < share.end; row += kBlockRows) {
        std::fill_n(block, 2 * step_, 0.0F);
        add(row * channels_, std::min(kBlockRows, share.end - row), block, block + step_);
        for (int64_t i = 0; i < 2 * step_; ++i) totals[i] += block[i];
      }
    });
    double* totals = totals_of(0);
    for (int part = 1; part < parts; ++part) {
      for (int64_t i = 0; i < 2 * step_; ++i) totals[i] += totals_of(part)[i];
    }
    return {totals, totals + step_};
  }

  // The sums of a, and of a * (b - centre) unless b is null.
  Totals SumProducts(const Operands& m, const float* a, const float* b, const float* centre) const {
    return Sum(m, [&](int64_t at, int64_t rows, float* sums, float* products) {
      kernels().add_products(rows, channels_, a + at, Advanced(b, at), centre, sums, products);
    });
  }

  void Apply(const simd::ChannelAffine& affine, const float* x, float* y) const {
    ParallelFor(threads_, rows_, grain_, [&](Share share) {
      const int64_t at = share.begin * channels_;
      simd::ChannelAffine part = affine;
      part.other = Advanced(affine.other, at);
      kernels().affine(part, share.size(), channels_, x + at, y + at);
    });
  }

 private:
  static constexpr int kScratchVectors = 3;
  static constexpr int kVectorsPerThread = 6;  // Two of floats and two of doubles.

  ChannelMatrix(const KernelRequest& request, const Extents& extents)
      : simd_(&request.simd()),
        threads_(request.threads()),
        rows_(extents.outer),
        channels_(extents.middle),
        step_(RoundUp(channels_, 16)),
        grain_(CeilDiv(kElementGrain, channels_)) {}

  const simd::Kernels* simd_;
  int threads_;
  int64_t rows_;
  int64_t channels_;
  int64_t step_;
  int64_t grain_;
};

template <typename Run>
std::optional<Kernel> KernelOn(const std::optional<ChannelMatrix>& matrix, Run run) {
  return matrix ? std::optional(matrix->MakeKernel(run)) : std::nullopt;
}

void ComputeStatistics(const ChannelMatrix& matrix, const Operands& m) {
  // Moments around a guess of the mean need only one pass, and do not cancel as those around 0 do.
  // The guess averages pixels from all over the batch, since a corner can be far off.
  constexpr int64_t kSamples = 16;
  const float* x = m.in(0);
  float* guess = matrix.Scratch(m, 0);
  std::fill_n(guess, matrix.channels(), 0.0F);
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t row = (matrix.rows() - 1) * i / (kSamples - 1);
    matrix.kernels().add_products(1, matrix.channels(), x + row * matrix.channels(), nullptr,
                                  nullptr, guess, nullptr);
  }
  for (int64_t c = 0; c < matrix.channels(); ++c) guess[c] /= kSamples;

  const auto [sums, squares] =
      matrix.Sum(m, [&](int64_t at, int64_t rows, float* first, float* second) {
        matrix.kernels().add_moments(rows, matrix.channels(), x + at, guess, first, second);
      });
  const auto count = static_cast<double>(matrix.rows());
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const double error = sums[c] / count;
    m.out(0)[c] = static_cast<float>(guess[c] + error);
    m.out(1)[c] = static_cast<float>(std::max(squares[c] / count - error * error, 0.0));
  }
}

void Normalize(const ops::Normalize& op, const ChannelMatrix& matrix, const Operands& m) {
  using Op = ops::Normalize;
  float* gains = matrix.Scratch(m, 0);
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const float scale = m.in(Op::kScale) != nullptr ? m.in(Op::kScale)[c] : 1;
    gains[c] = scale / std::sqrt(m.in(Op::kVariance)[c] + op.epsilon);
  }
  matrix.Apply({.centre = m.in(Op::kMean),
                .scale = gains,
                .shift = m.in(Op::kShift),
                .other = m.in(Op::kAddend),
                .relu = op.relu},
               m.in(Op::kX), m.out());
}

// dx = gain * dy + slope * (x - mean) + offset; the last two come through the batch's statistics.
void NormalizeGradient(const ops::NormalizeGrad& op, const ChannelMatrix& matrix,
                       const Operands& m) {
  using Op = ops::NormalizeGrad;
  float* gains = matrix.Scratch(m, 0);
  float* slopes = matrix.Scratch(m, 1);
  float* offsets = matrix.Scratch(m, 2);
  const bool needs_sums = op.batch_statistics || m.out(1) != nullptr || m.out(2) != nullptr;
  const auto [sums, products] =
      needs_sums ? matrix.SumProducts(m, m.in(Op::kDy), m.in(Op::kX), m.in(Op::kMean))
                 : ChannelMatrix::Totals{};
  const auto count = static_cast<double>(matrix.rows());
  for (int64_t c = 0; c < matrix.channels(); ++c) {
    const double inverse = 1 / std::sqrt(static_cast<double>(m.in(Op::kVariance)[c] + op.epsilon));
    const double gain = inverse * (m.in(Op::kScale) != nullptr ? m.in(Op::kScale)[c] : 1);
    gains[c] = static_cast<float>(gain);
    if (!needs_sums) continue;
    slopes[c] = static_cast<float>(-gain * inverse * inverse * products[c] / count);
    offsets[c] = static_cast<float>(-gain * sums[c] / count);
    if (m.out(1) != nullptr) m.out(1)[c] = static_cast<float>(products[c] * inverse);
    if (m.out(2) != nullptr) m.out(2)[c] = static_cast<float>(sums[c]);
  }
  if (m.out() == nullptr) return;
  if (op.batch_statistics) {
    matrix.Apply({m.in(Op::kMean), slopes, offsets, m.in(Op::kDy), gains}, m.in(Op::kX), m.out());
  } else {
    matrix.Apply({.scale = gains}, m.in(Op::kDy), m.out());
  }
}

}  // namespace

std::optional<Kernel> MakeKernel(const ops::BatchStatistics& /*op*/, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), ComputeStatistics);
}

std::optional<Kernel> MakeKernel(const ops::Normalize& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), std::bind_front(Normalize, op));
}

std::optional<Kernel> MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), std::bind_front(NormalizeGradient, op));
}

std::optional<Kernel> MakeKernel(const ops::Affine& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request, op.axis, op.axes), [](const ChannelMatrix& matrix,
                                                                   const Operands& m) {
    matrix.Apply({.scale = m.in(ops::Affine::kScale), .shift = m.in(ops::Affine::kShift)}, m.in(0),
                 m.out());
  });
}

std::optional<Kernel> MakeKernel(const ops::SumAround& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request, op.axis, op.axes),
                  [](const ChannelMatrix& matrix, const Operands& m) {
                    float* zeros = matrix.Scratch(m, 0);
                    std::fill_n(zeros, matrix.channels(), 0.0F);
                    const auto [sums, products] = matrix.SumProducts(m, m.in(0), m.in(1), zeros);
                    std::copy_n(m.in(1) != nullptr ? products : sums, matrix.channels(), m.out());
                  });
}

}  // namespace doppio::tuned
