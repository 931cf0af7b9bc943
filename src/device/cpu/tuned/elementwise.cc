#include "device/cpu/tuned/kernels.h"

namespace doppio::tuned {
namespace {

// y = input 0 where input `gate` is positive, else that times the slope.
Kernel GateKernel(const KernelRequest& request, size_t gate, float slope) {
  return {[=, &simd = request.simd(), count = request.out().count(),
           threads = request.threads()](const Operands& m) {
            ParallelFor(threads, count, kElementGrain, [&](Share share) {
              simd.elementwise.gate(share.size(), m.in(0) + share.begin, m.in(gate) + share.begin,
                                    slope, m.out() + share.begin);
            });
          },
          0, request.simd().name};
}

void SumBlock(const ops::Sum& op, const simd::Kernels& simd, const Operands& m, int64_t begin,
              int64_t count) {
  const std::vector<float>& factors = op.coefficients;
  float* y = m.out() + begin;
  if (factors.size() == 1) {
    simd.elementwise.combine(count, m.in(0) + begin, factors[0], nullptr, 0, op.relu, y);
  }
  for (size_t i = 1; i < factors.size(); ++i) {
    simd.elementwise.combine(count, i == 1 ? m.in(0) + begin : y, i == 1 ? factors[0] : 1,
                             m.in(i) + begin, factors[i], op.relu && i + 1 == factors.size(), y);
  }
}

}  // namespace

std::optional<Kernel> MakeKernel(const ops::Relu& op, const KernelRequest& request) {
  // Without a slope the product would give -0, which the log would show.
  if (op.negative_slope == 0) return MakeKernel(ops::Sum{{1}, /*relu=*/true}, request);
  return GateKernel(request, 0, op.negative_slope);
}

std::optional<Kernel> MakeKernel(const ops::ReluGrad& op, const KernelRequest& request) {
  return GateKernel(request, 1, op.negative_slope);
}

std::optional<Kernel> MakeKernel(const ops::Sum& op, const KernelRequest& request) {
  return Kernel{[op, &simd = request.simd(), count = request.out().count(),
                 threads = request.threads()](const Operands& m) {
                  ParallelFor(threads, count, kElementGrain, [&](Share share) {
                    // In blocks, so that a sum of many terms stays in cache.
                    for (int64_t begin = share.begin; begin < share.end; begin += kElementGrain) {
                      SumBlock(op, simd, m, begin, std::min(kElementGrain, share.end - begin));
                    }
                  });
                },
                0, request.simd().name};
}

}  // namespace doppio::tuned
