// Activations other than the plain ReLU, and LSTM cells.

#include "graph/ops/activations.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/channel_matrix.h"
#include "graph/ops/lstm.h"

namespace doppio::tuned {
namespace {

// An exponential costs about as much as moving eight floats.
constexpr int64_t kFunctionGrain = kElementGrain / 4;

// The kernel that calls run(kernels, rows, columns, rows_of) for each thread's part of an op on
// elements. rows_of(index) gives that part of an input, and rows_of(-1) of the output.
template <typename Run>
Kernel ByRows(const KernelRequest& request, Run run) {
  std::vector<TensorSpec> specs = {request.out()};
  for (const ValueId input : request.node.inputs) specs.push_back(request.graph.spec(input));
  const bool is_dense =
      std::ranges::all_of(specs, [](const auto& spec) { return spec.pitch == 0; });
  const int64_t columns = is_dense ? 1 : specs[0].shape[1];
  std::vector<Images> operands;
  operands.reserve(specs.size());
  for (const TensorSpec& spec : specs) {
    operands.push_back({nullptr, is_dense ? 1 : spec.pixel_step(), BytesOf(spec.type)});
  }
  const simd::Kernels& simd = request.simd_for(request.out());
  return {[=, &simd, rows = specs[0].count() / columns,
           threads = request.threads()](const Operands& m) {
            ParallelFor(threads, rows, CeilDiv(kFunctionGrain, columns), [&](Share share) {
              const auto rows_of = [&](int index) {
                return operands[index + 1].On(index < 0 ? m.out() : m.in(index)).From(share.begin);
              };
              run(simd.activations, is_dense ? 1 : share.size(), is_dense ? share.size() : columns,
                  rows_of);
            });
          },
          0, simd.name};
}

std::optional<Kernel> MakeKernel(const ops::Activation& op, const KernelRequest& request) {
  return ByRows(request, [f = FunctionOf(op)](const auto& kernels, int64_t rows, int64_t columns,
                                              const auto& rows_of) {
    kernels.apply(f, rows, columns, rows_of(0), rows_of(-1));
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, Activation, .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::ActivationGrad& op, const KernelRequest& request) {
  return ByRows(request, [f = FunctionOf(op.activation)](const auto& kernels, int64_t rows,
                                                         int64_t columns, const auto& rows_of) {
    kernels.gradient(f, rows, columns, rows_of(0), rows_of(1), rows_of(-1));
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, ActivationGrad, .takes_pitch = AnyOperand);

// Returns a slope for each channel.
const float* SlopesOf(const ops::PRelu& op, const ChannelMatrix& matrix, const Operands& m,
                      const float* slopes) {
  if (!op.shared) return slopes;
  std::fill_n(matrix.Scratch(m, 0), matrix.channels(), *slopes);
  return matrix.Scratch(m, 0);
}

// In row-major memory, each slope serves a run of neighbouring elements.
Kernel RectifierOfRuns(const ops::PRelu& op, const KernelRequest& request) {
  return {[op, e = request.in(0).Around(1), &simd = request.simd(),
           threads = request.threads()](const Operands& m) {
            const Images runs{nullptr, e.inner, sizeof(float)};
            const int64_t grain = CeilDiv(kElementGrain, e.inner);
            ParallelFor(threads, e.outer * e.middle, grain, [&](Share share) {
              for (int64_t run = share.begin; run < share.end; ++run) {
                const float slope = m.in(1)[op.shared ? 0 : run % e.middle];
                simd.activations.apply({ActivationKind::kLeaky, slope}, 1, e.inner,
                                       runs.On(m.in(0)).From(run), runs.On(m.out()).From(run));
              }
            });
          },
          0, request.simd().name};
}

std::optional<Kernel> MakeKernel(const ops::PRelu& op, const KernelRequest& request) {
  const std::optional<ChannelMatrix> by_channel = ChannelMatrix::Of(request);
  if (!by_channel) return RectifierOfRuns(op, request);
  return KernelOn(by_channel, [op](const ChannelMatrix& matrix, const Operands& m) {
    const float* slopes = SlopesOf(op, matrix, m, m.in(1));
    matrix.ForEachShare([&](Share rows) {
      matrix.simd().activations.rectify(slopes, rows.size(), matrix.channels(),
                                        matrix.In(m, 0, rows.begin), matrix.Out(m, rows.begin));
    });
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, PRelu, .keeps_bf16 = Always, .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::PReluGrad& op, const KernelRequest& request) {
  return KernelOn(ChannelMatrix::Of(request), [op](const ChannelMatrix& matrix, const Operands& m) {
    const float* slopes = SlopesOf(op.forward, matrix, m, m.in(2));
    const double* sums =
        matrix
            .Sum(m,
                 [&](int64_t row, int64_t rows, float* firsts, float* /*seconds*/) {
                   matrix.simd().activations.rectifier_gradient(
                       slopes, rows, matrix.channels(), matrix.In(m, 0, row), matrix.In(m, 1, row),
                       matrix.Out(m, row), firsts);
                 })
            .firsts;
    float* dslopes = m.out(1);
    if (dslopes == nullptr) return;
    const int64_t count = op.forward.shared ? 1 : matrix.channels();
    for (int64_t c = 0; c < count; ++c) {
      const double sum = op.forward.shared ? std::reduce(sums, sums + matrix.channels()) : sums[c];
      dslopes[c] = static_cast<float>(m.first_slice ? sum : dslopes[c] + sum);
    }
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, PReluGrad, .takes_pitch = AnyOperand);

// The kernel that calls run(kernels, operands, row, offset of its units) for each row of cells.
template <typename Run>
Kernel ByLstmRow(const KernelRequest& request, Run run) {
  const Shape& c = request.in(1).shape;
  return {[run, &simd = request.simd(), rows = c[0], units = c[1],
           threads = request.threads()](const Operands& m) {
            ParallelFor(threads, rows, CeilDiv(kFunctionGrain, 5 * units), [&](Share share) {
              for (int64_t row = share.begin; row < share.end; ++row) {
                const int64_t at = row * units;
                run(simd.activations, m, {units, m.in(0) + 4 * at, m.in(1) + at, m.in(2)[row]}, at);
              }
            });
          },
          0, request.simd().name};
}

std::optional<Kernel> MakeKernel(const ops::LstmCell& /*op*/, const KernelRequest& request) {
  return ByLstmRow(request, [](const simd::ActivationKernels& kernels, const Operands& m,
                               const simd::LstmRow& row,
                               int64_t at) { kernels.lstm(row, m.out(0) + at, m.out(1) + at); });
}
DOPPIO_REGISTER_KERNEL(kTuned, LstmCell);

std::optional<Kernel> MakeKernel(const ops::LstmCellGrad& /*op*/, const KernelRequest& request) {
  return ByLstmRow(request, [](const simd::ActivationKernels& kernels, const Operands& m,
                               const simd::LstmRow& row, int64_t at) {
    const auto in = [&](size_t index) {
      return m.in(index) != nullptr ? m.in(index) + at : nullptr;
    };
    kernels.lstm_gradient(row, in(3), in(4), m.out(0) + 4 * at, m.out(1) + at);
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, LstmCellGrad);

}  // namespace
}  // namespace doppio::tuned
