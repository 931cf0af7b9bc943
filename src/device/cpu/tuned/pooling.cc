#include "device/cpu/tuned/images.h"
#include "device/cpu/tuned/kernels.h"

namespace doppio::tuned {

std::optional<Kernel> MakeKernel(const ops::Pool& op, const KernelRequest& request) {
  if (request.out().layout != Layout::kChannelsLast) return std::nullopt;
  const Shape& y = request.out().shape;
  return Kernel{
      [max = op.max, sweep = SweepOf(request.in(0).shape, y, op.window), rows = y[0] * y[2],
       &pool = request.simd().pool, threads = request.threads()](const Operands& m) {
        ParallelFor(threads, rows, 1, [&](Share share) {
          if (max) {
            pool.max(sweep, share.begin, share.end, m.in(0), m.out(), m.out<uint8_t>(1));
          } else {
            pool.average(sweep, share.begin, share.end, m.in(0), m.out());
          }
        });
      },
      0, request.simd().name};
}

std::optional<Kernel> MakeKernel(const ops::PoolGrad& op, const KernelRequest& request) {
  if (request.out().layout != Layout::kChannelsLast) return std::nullopt;
  const Shape& x = request.out().shape;
  return Kernel{[sweep = SweepOf(x, request.in(0).shape, op.pool.window), rows = x[0] * x[2],
                 &pool = request.simd().pool, threads = request.threads()](const Operands& m) {
                  ParallelFor(threads, rows, 1, [&](Share share) {
                    pool.gradient(sweep, share.begin, share.end, m.in(0), m.in<uint8_t>(1),
                                  GradientEpilogue(m), m.out());
                  });
                },
                0, request.simd().name};
}

}  // namespace doppio::tuned
