#include "graph/ops/elementwise.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"
#include "graph/ops/activations.h"

namespace doppio::tuned {
namespace {

// The kernel that calls run(vector kernels, operands, offset in bytes, count) for blocks that are
// small enough for a sum of many terms to stay in cache.
template <typename Run>
Kernel ByBlock(const KernelRequest& request, Run run) {
  const simd::Kernels& simd = request.simd_for(request.out());
  return {
      [&simd, run, count = request.out().count(), threads = request.threads()](const Operands& m) {
        ParallelFor(threads, count, kElementGrain, [&](Share share) {
          for (int64_t begin = share.begin; begin < share.end; begin += kElementGrain) {
            run(simd.elementwise, m, begin * simd.element_bytes,
                std::min(kElementGrain, share.end - begin));
          }
        });
      },
      0, simd.name};
}

// y = input 0 where input `gate` is positive, else that times the slope.
Kernel GateKernel(const KernelRequest& request, size_t gate, float slope) {
  return ByBlock(request, [=](const auto& kernels, const Operands& m, int64_t at, int64_t count) {
    kernels.gate(count, Advanced(m.in(0), at), Advanced(m.in(gate), at), slope,
                 Advanced(m.out(), at));
  });
}

std::optional<Kernel> MakeKernel(const ops::Sum& op, const KernelRequest& request) {
  return ByBlock(request, [op](const auto& kernels, const Operands& m, int64_t at, int64_t count) {
    const std::vector<float>& factors = op.coefficients;
    const void* first = Advanced(m.in(0), at);
    void* y = Advanced(m.out(), at);
    if (factors.size() == 1) kernels.combine(count, first, factors[0], nullptr, 0, op.relu, y);
    for (size_t i = 1; i < factors.size(); ++i) {
      kernels.combine(count, i == 1 ? first : y, i == 1 ? factors[0] : 1, Advanced(m.in(i), at),
                      factors[i], op.relu && i + 1 == factors.size(), y);
    }
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, Sum, .keeps_bf16 = Always, .fuses = Always);

std::optional<Kernel> MakeKernel(const ops::Product& /*op*/, const KernelRequest& request) {
  if (request.node.inputs.size() < 2) return std::nullopt;
  return ByBlock(request, [](const auto& kernels, const Operands& m, int64_t at, int64_t count) {
    void* y = Advanced(m.out(), at);
    for (size_t i = 1; i < m.inputs.size(); ++i) {
      kernels.multiply(count, i == 1 ? Advanced(m.in(0), at) : y, Advanced(m.in(i), at), y);
    }
  });
}
DOPPIO_REGISTER_KERNEL(kTuned, Product);

std::optional<Kernel> MakeKernel(const ops::Relu& op, const KernelRequest& request) {
  // Without a slope the product would give -0, which the log would show.
  if (op.negative_slope == 0) return MakeKernel(ops::Sum{{1}, /*relu=*/true}, request);
  return GateKernel(request, 0, op.negative_slope);
}
DOPPIO_REGISTER_KERNEL(kTuned, Relu, .keeps_bf16 = Always);

std::optional<Kernel> MakeKernel(const ops::ReluGrad& op, const KernelRequest& request) {
  return GateKernel(request, 1, op.negative_slope);
}
DOPPIO_REGISTER_KERNEL(kTuned, ReluGrad);

}  // namespace
}  // namespace doppio::tuned
