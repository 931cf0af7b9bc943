// Scales, shifts and sums along some axes: by channel, by channel of each sample, or over planes.

#include "graph/ops/broadcast.h"

#include <algorithm>
#include <numeric>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/channel_matrix.h"

namespace doppio::tuned {
namespace {

template <typename Kind>
bool IsPerChannel(const KernelRequest& request) {
  return request.op<Kind>().axis == 1 && request.op<Kind>().axes == 1;
}

// Whether the small operand has a value for each channel of each sample, of channels-last images.
template <typename Kind>
bool IsGate(const KernelRequest& request) {
  return request.op<Kind>().axes == 2 && ReadsChannelsLast(request);
}

template <typename Kind>
bool AnyOperandIfByChannel(const KernelRequest& request, ValueId /*operand*/) {
  return IsPerChannel<Kind>(request) || IsGate<Kind>(request);
}

const float* From(const float* values, int64_t first) {
  return values != nullptr ? values + first : nullptr;
}

void ApplyGate(const ChannelMatrix& matrix, const Operands& m) {
  using Op = ops::Affine;
  const int64_t pixels = matrix.rows() / matrix.samples();
  matrix.ForEachShare([&](Share share) {
    for (int64_t row = share.begin, end = 0; row < share.end; row = end) {
      end = std::min(share.end, RoundUp(row + 1, pixels));
      const int64_t first = row / pixels * matrix.channels();
      matrix.kernels().apply(
          {.scale = From(m.in(Op::kScale), first), .shift = From(m.in(Op::kShift), first)},
          end - row, matrix.channels(), matrix.In(m, Op::kX, row), {}, matrix.Out(m, row));
    }
  });
}

// Each scale and shift serves a run of neighbouring elements.
Kernel AffineOfRuns(const Extents& e, const KernelRequest& request) {
  return {[e, &simd = request.simd(), threads = request.threads()](const Operands& m) {
            const float* scales = m.in(ops::Affine::kScale);
            const float* shifts = m.in(ops::Affine::kShift);
            ParallelFor(threads, e.outer * e.middle * e.inner, kElementGrain, [&](Share share) {
              for (int64_t i = share.begin, end = 0; i < share.end; i = end) {
                end = std::min(share.end, RoundUp(i + 1, e.inner));
                const int64_t at = i / e.inner % e.middle;
                simd.elementwise.affine(end - i, m.in(0) + i, scales != nullptr ? scales[at] : 1,
                                        shifts != nullptr ? shifts[at] : 0, m.out() + i);
              }
            });
          },
          0, request.simd().name};
}

std::optional<Kernel> MakeKernel(const ops::Affine& op, const KernelRequest& request) {
  using Op = ops::Affine;
  if (IsGate<Op>(request)) return KernelOn(ChannelMatrix::Of(request), ApplyGate);
  const std::optional<ChannelMatrix> by_channel = ChannelMatrix::Of(request, op.axis, op.axes);
  if (!by_channel) return AffineOfRuns(request.in(0).Around(op.axis, op.axes), request);
  return KernelOn(by_channel, [](const ChannelMatrix& matrix, const Operands& m) {
    matrix.Apply(m, {.scale = m.in(Op::kScale), .shift = m.in(Op::kShift)}, m.inputs.size());
  });
}
int64_t SliceIfPerChannel(const KernelRequest& request) {
  return IsPerChannel<ops::Affine>(request) ? 1 : 0;
}
DOPPIO_REGISTER_KERNEL(kTuned, Affine, .channels_last = Always,
                       .keeps_bf16 = IsPerChannel<ops::Affine>,
                       .takes_pitch = AnyOperandIfByChannel<ops::Affine>,
                       .least_slice = SliceIfPerChannel);

// Returns the sum of a * b, or of a, over the elements [begin, end) of the terms of one result.
double SumOfRuns(const simd::Kernels& simd, const Extents& e, int64_t middle, Share terms,
                 const float* a, const float* b) {
  double sum = 0;
  for (int64_t i = terms.begin, end = 0; i < terms.end; i = end) {
    end = std::min(terms.end, RoundUp(i + 1, e.inner));
    const int64_t first = (i / e.inner * e.middle + middle) * e.inner + i % e.inner;
    sum += simd.elementwise.dot(end - i, a + first, From(b, first));
  }
  return sum;
}

// The kernel y = factor * the sums of input 0 times input `second`. If the results are few, each is
// summed in pieces, whose size does not depend on the threads.
Kernel SumsOfRuns(const Extents& e, size_t second, float factor, const KernelRequest& request) {
  constexpr int64_t kPiece = 4 * kElementGrain;
  const int64_t terms = e.outer * e.inner;
  const int64_t pieces = CeilDiv(terms, kPiece);
  return {[=, &simd = request.simd(), threads = request.threads()](const Operands& m) {
            auto* sums = reinterpret_cast<double*>(m.workspace);
            const int64_t grain = CeilDiv(kElementGrain, std::max<int64_t>(terms, 1));
            ParallelFor(threads, e.middle * pieces, grain, [&](Share share) {
              for (int64_t i = share.begin; i < share.end; ++i) {
                const int64_t first = i % pieces * kPiece;
                sums[i] = SumOfRuns(simd, e, i / pieces, {first, std::min(first + kPiece, terms)},
                                    m.in(0), m.in(second));
              }
            });
            for (int64_t i = 0; i < e.middle; ++i) {
              const double sum = std::accumulate(sums + i * pieces, sums + (i + 1) * pieces, 0.0);
              m.out()[i] = static_cast<float>(factor * sum);
            }
          },
          2 * e.middle * pieces, request.simd().name};
}

std::optional<Kernel> MakeKernel(const ops::SumAround& op, const KernelRequest& request) {
  const auto keep = [](const ChannelMatrix& matrix, const Operands& m,
                       const ChannelMatrix::Totals& totals, int64_t first) {
    std::copy_n(m.in(1) != nullptr ? totals.seconds : totals.firsts, matrix.channels(),
                m.out() + first);
  };
  if (IsGate<ops::SumAround>(request)) {
    return KernelOn(ChannelMatrix::Of(request), [keep](const ChannelMatrix& matrix,
                                                       const Operands& m) {
      matrix.ForEachSample([&](int64_t sample, Share rows) {
        keep(matrix, m, matrix.SumOf(m, rows, matrix.ProductsAdder(m)), sample * matrix.channels());
      });
    });
  }
  const std::optional<ChannelMatrix> by_channel = ChannelMatrix::Of(request, op.axis, op.axes);
  if (!by_channel) return SumsOfRuns(request.in(0).Around(op.axis, op.axes), 1, 1, request);
  return KernelOn(by_channel, [keep](const ChannelMatrix& matrix, const Operands& m) {
    keep(matrix, m, matrix.Sum(m, matrix.ProductsAdder(m)), 0);
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, SumAround, .takes_pitch = AnyOperandIfByChannel<ops::SumAround>);

std::optional<Kernel> MakeKernel(const ops::SumOfSquares& op, const KernelRequest& request) {
  return SumsOfRuns({.inner = request.in(0).count()}, 0, op.factor, request);
}
DOPPIO_REGISTER_KERNEL(kTuned, SumOfSquares);

}  // namespace
}  // namespace doppio::tuned
