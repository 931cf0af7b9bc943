#include "device/activations.h"

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/map.h"
#include "graph/ops/activations.h"
#include "graph/ops/lstm.h"

namespace doppio::plain {
namespace {

// An LSTM cell takes five exponentials, so fewer of them are worth a thread.
constexpr int64_t kCellGrain = kElementGrain / 16;

Extents ChannelsOf(const ops::PRelu& op, const TensorSpec& x) {
  return op.shared ? x.Around(0, 0) : x.Around(1);
}

Kernel MakeKernel(const ops::PRelu& op, const KernelRequest& request) {
  return Map(request, [e = ChannelsOf(op, request.in(0))](const Operands& m, int64_t i) {
    const float x = m.in(0)[i];
    return x > 0 ? x : x * m.in(1)[i / e.inner % e.middle];
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, PRelu);

Kernel MakeKernel(const ops::PReluGrad& op, const KernelRequest& request) {
  const Extents e = ChannelsOf(op.forward, request.in(0));
  const int64_t grain = CeilDiv(kElementGrain, e.outer * e.inner);
  return ForEachIndex(request, e.middle, grain, [e](const Operands& m, int64_t channel) {
    double sum = 0;
    for (int64_t outer = 0; outer < e.outer; ++outer) {
      const int64_t first = (outer * e.middle + channel) * e.inner;
      for (int64_t i = first; i < first + e.inner; ++i) {
        const float dy = m.in(0)[i];
        const float x = m.in(1)[i];
        sum += dy * (x > 0 ? 0 : x);
        if (m.out(0) != nullptr) m.out(0)[i] = x > 0 ? dy : dy * m.in(2)[channel];
      }
    }
    if (m.out(1) != nullptr) m.out(1)[channel] = static_cast<float>(sum);
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, PReluGrad);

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
