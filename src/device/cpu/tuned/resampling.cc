#include "graph/ops/resampling.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/tuned/images.h"

namespace doppio::tuned {
namespace {

std::optional<Kernel> MakeKernel(const ops::Resample& op, const KernelRequest& request) {
  if (!ReadsChannelsLast(request)) return std::nullopt;
  const simd::Kernels& simd = request.simd_for(request.out());
  return Kernel{[&simd, rows = ops::TapTable(op, op.rows), columns = ops::TapTable(op, op.columns),
                 constant = op.constant, from = request.in(0).shape, to = request.out().shape,
                 x = ImagesOf(request.in(0)), y = ImagesOf(request.out()),
                 threads = request.threads()](const Operands& m) {
                  const simd::Resampling how{from[2], from[3],     from[1],        to[2],
                                             to[3],   rows.view(), columns.view(), constant};
                  const int64_t grain = CeilDiv(kElementGrain, to[1] * to[3]);
                  ParallelFor(threads, to[0] * to[2], grain, [&](Share share) {
                    simd.resample.apply(how, share.begin, share.end, x.On(m.in(0)).From(0),
                                        y.On(m.out()).From(0));
                  });
                },
                0, simd.name};
}
DOPPIO_REGISTER_KERNEL(kTuned, Resample, .channels_last = Always, .keeps_bf16 = Always,
                       .takes_pitch = AnyOperand);

}  // namespace
}  // namespace doppio::tuned
