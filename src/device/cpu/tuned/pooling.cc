#include "graph/ops/pooling.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"

namespace doppio::tuned {
namespace {

simd::Sweep SweepOf(const Shape& x, const Shape& y, const ops::Pool& op) {
  return {x[2], x[3], x[1], y[2], y[3], op.window, op.counts_padding};
}

// The vector kernels name a maximum's position with a byte, which is too little for a huge window.
bool WinnersAreBytes(const KernelRequest& request) {
  return request.node.output(1) == kNoValue || request.out(1).type == DataType::kByte;
}

std::optional<Kernel> MakeKernel(const ops::Pool& op, const KernelRequest& request) {
  if (request.out().layout != Layout::kChannelsLast) return std::nullopt;
  const Shape& shape = request.out().shape;
  const simd::Kernels& simd = request.simd_for(request.out());
  return Kernel{[op, &simd, sweep = SweepOf(request.in(0).shape, shape, op),
                 rows = shape[0] * shape[2], x = ImagesOf(request.in(0)),
                 y = ImagesOf(request.out()), threads = request.threads()](const Operands& m) {
                  const simd::Rows from = x.On(m.in(0)).From(0);
                  const simd::Rows to = y.On(m.out()).From(0);
                  ParallelFor(threads, rows, 1, [&](Share share) {
                    if (op.max) {
                      simd.pool.max(sweep, share.begin, share.end, from, op.relu, to,
                                    m.out<uint8_t>(1));
                    } else {
                      simd.pool.average(sweep, share.begin, share.end, from, op.relu, to);
                    }
                  });
                },
                0, simd.name};
}
DOPPIO_REGISTER_KERNEL(kTuned, Pool, .channels_last = WinnersAreBytes, .keeps_bf16 = Always,
                       .fuses = WinnersAreBytes, .takes_pitch = AnyOperand);

std::optional<Kernel> MakeKernel(const ops::PoolGrad& op, const KernelRequest& request) {
  if (request.out().layout != Layout::kChannelsLast) return std::nullopt;
  const Shape& x = request.out().shape;
  const simd::Kernels& simd = request.simd_for(request.out());
  return Kernel{[&simd, sweep = SweepOf(x, request.in(0).shape, op.pool), rows = x[0] * x[2],
                 dy = ImagesOf(request.in(0)), threads = request.threads()](const Operands& m) {
                  ParallelFor(threads, rows, 1, [&](Share share) {
                    simd.pool.gradient(sweep, share.begin, share.end, dy.On(m.in(0)).From(0),
                                       m.in<uint8_t>(1), GradientEpilogue(m), m.out());
                  });
                },
                0, simd.name};
}
DOPPIO_REGISTER_KERNEL(kTuned, PoolGrad, .fuses = ReadsChannelsLast, .takes_pitch = FirstInputOnly);

}  // namespace
}  // namespace doppio::tuned
