#include "device/mix.h"

#include <algorithm>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/plain/map.h"
#include "device/labels.h"

namespace doppio::plain {
namespace {

void MixSample(const MixedBatch& batch, int64_t classes, const Operands& m, int32_t n) {
  const MixDraw draw = m.out<MixDraw>(2)[n];
  const int64_t size = batch.size();
  const float* x = m.in(0) + n * size;
  const float* partner = m.in(0) + batch.PartnerOf(n) * size;
  float* y = m.out(0) + n * size;
#pragma omp simd
  for (int64_t i = 0; i < size; ++i) y[i] = draw.own * x[i] + (1 - draw.own) * partner[i];
  batch.ForEachLine(
      draw, [&](int32_t first, int32_t count) { std::copy_n(partner + first, count, y + first); });

  const auto label = static_cast<int32_t>(m.in(1)[n]);
  const auto partners = static_cast<int32_t>(m.in(1)[batch.PartnerOf(n)]);
  float* targets = m.out(1) + n * classes;
  std::fill_n(targets, classes, 0.0F);
  for (const int32_t c : {label, partners}) targets[c] = batch.Target(draw, c, label, partners);
}

Kernel MakeKernel(const ops::Mix& op, const KernelRequest& request) {
  const MixedBatch batch(request.in(0));
  return {[batch, sampler = MixSampler(op, batch), rule = LabelledScores(request).rule,
           specs = OperandSpecs(request), threads = request.threads()](const Operands& m) {
    for (int32_t n = 0; n < batch.samples(); ++n) {
      if (!rule.Admits(m.in(1)[n])) throw BadLabel(specs, m.in(1)[n]);
      m.out<MixDraw>(2)[n] = sampler.Draw(m.state.seed, m.state.serial, n);
    }
    ParallelFor(threads, batch.samples(), CeilDiv(kElementGrain, batch.size()), [&](Share share) {
      for (int64_t n = share.begin; n < share.end; ++n) {
        MixSample(batch, rule.classes, m, static_cast<int32_t>(n));
      }
    });
  }};
}
DOPPIO_REGISTER_KERNEL(kPlain, Mix);

Kernel MakeKernel(const ops::MixGrad& /*op*/, const KernelRequest& request) {
  return Map(request, [batch = MixedBatch(request.in(0))](const Operands& m, int64_t i) {
    return batch.Gradient(m.in<MixDraw>(1), m.in(0), static_cast<int32_t>(i));
  });
}
DOPPIO_REGISTER_KERNEL(kPlain, MixGrad);

}  // namespace
}  // namespace doppio::plain
