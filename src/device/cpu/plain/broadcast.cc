#include "graph/ops/broadcast.h"

#include "device/cpu/kernel_registry.h"

namespace doppio::plain {
namespace {

Kernel MakeKernel(const ops::Affine& op, const KernelRequest& request) {
  return {
      [e = request.out().Around(op.axis, op.axes), threads = request.threads()](const Operands& m) {
        const float* scales = m.in(ops::Affine::kScale);
        const float* shifts = m.in(ops::Affine::kShift);
        ParallelFor(threads, e.outer * e.middle, CeilDiv(kElementGrain, e.inner), [&](Share share) {
          for (int64_t run = share.begin; run < share.end; ++run) {
            const float scale = scales != nullptr ? scales[run % e.middle] : 1;
            const float shift = shifts != nullptr ? shifts[run % e.middle] : 0;
            for (int64_t i = run * e.inner; i < (run + 1) * e.inner; ++i) {
              m.out()[i] = m.in(0)[i] * scale + shift;
            }
          }
        });
      }};
}
DOPPIO_REGISTER_KERNEL(kPlain, Affine);

Kernel MakeKernel(const ops::SumAround& op, const KernelRequest& request) {
  return {
      [e = request.in(0).Around(op.axis, op.axes), threads = request.threads()](const Operands& m) {
        const float* a = m.in(0);
        const float* b = m.in(1);
        ParallelFor(threads, e.middle, CeilDiv(kElementGrain, e.outer * e.inner), [&](Share share) {
          for (int64_t middle = share.begin; middle < share.end; ++middle) {
            double sum = 0;
            for (int64_t outer = 0; outer < e.outer; ++outer) {
              const int64_t first = (outer * e.middle + middle) * e.inner;
              for (int64_t i = first; i < first + e.inner; ++i)
                sum += b != nullptr ? a[i] * b[i] : a[i];
            }
            m.out()[middle] = static_cast<float>(sum);
          }
        });
      }};
}
DOPPIO_REGISTER_KERNEL(kPlain, SumAround);

Kernel MakeKernel(const ops::SumOfSquares& op, const KernelRequest& request) {
  return {[op, count = request.in(0).count()](const Operands& m) {
    double sum = 0;
    for (const double x : std::span(m.in(0), count)) sum += x * x;
    *m.out() = static_cast<float>(op.factor * sum);
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, SumOfSquares);

}  // namespace
}  // namespace doppio::plain
