#include "device/activations.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/map.h"
#include "graph/ops/activations.h"
#include "graph/ops/lstm.h"

namespace doppio::plain {
namespace {

// An LSTM cell takes five exponentials, so fewer of them are worth a thread.
constexpr int64_t kCellGrain = kElementGrain / 16;

// With a step of 0, all elements have the same slope.
void Rectify(int64_t count, const float* x, const float* gate, const float* slopes,
             int64_t slope_step, float* y) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) {
    const float slope = slopes[i * slope_step];
    y[i] = x[i] * (gate[i] > 0 ? 1 : slope);
  }
}

Kernel MakeKernel(const ops::PRelu& op, const KernelRequest& request) {
  const Extents e = op.shared ? request.out().Around(0, 0) : request.out().Around(1);
  const bool across = e.inner == 1;  // A run has each channel once, and not one channel's pixels.
  const int64_t run = across ? e.middle : e.inner;
  return ForEachIndex(request, request.out().count() / run, CeilDiv(kElementGrain, run),
                      [=](const Operands& m, int64_t i) {
                        const float* gate = m.in(2) != nullptr ? m.in(2) : m.in(0);
                        Rectify(run, m.in(0) + i * run, gate + i * run,
                                m.in(1) + (across ? 0 : i % e.middle), across ? 1 : 0,
                                m.out() + i * run);
                      });
}
DOPPIO_REGISTER_KERNEL(kPlain, PRelu);

Kernel MakeKernel(const ops::Activation& op, const KernelRequest& request) {
  return Map(request, [op](const Operands& m, int64_t i) { return Activate(op, m.in(0)[i]); });
}
DOPPIO_REGISTER_KERNEL(kPlain, Activation);

Kernel MakeKernel(const ops::ActivationGrad& op, const KernelRequest& request) {
  return Map(request, [op](const Operands& m, int64_t i) {
    return m.in(0)[i] * SlopeOf(op.activation, m.in(1)[i]);
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, ActivationGrad);

Kernel MakeKernel(const ops::LstmCell& /*op*/, const KernelRequest& request) {
  const Shape& c = request.in(1).shape;
  return ForEachIndex(request, c.Count(), kCellGrain, [units = c[1]](const Operands& m, int64_t i) {
    LstmCells{units, m.in(0), m.in(1), m.in(2)}.Forward(i, m.out(0), m.out(1));
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, LstmCell);

Kernel MakeKernel(const ops::LstmCellGrad& /*op*/, const KernelRequest& request) {
  const Shape& c = request.in(1).shape;
  return ForEachIndex(request, c.Count(), kCellGrain, [units = c[1]](const Operands& m, int64_t i) {
    LstmCells{units, m.in(0), m.in(1), m.in(2)}.Backward(i, m.in(3), m.in(4), m.out(0), m.out(1));
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, LstmCellGrad);

}  // namespace
}  // namespace doppio::plain
