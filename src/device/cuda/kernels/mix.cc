#include "device/mix.h"

#include "device/cuda/kernels/labels.h"

namespace doppio::cuda {
namespace {

Kernel MakeKernel(const ops::Mix& op, const KernelRequest& request) {
  const MixedBatch batch(request.in(0));
  const MixSampler sampler(op, batch);
  const LabelledScores classes(request);
  const Around rows(classes.extents);
  const int64_t count = request.out().count();
  return {[=](const Operands& m) {
    const StepState* state = m.state;
    const Labels labels(classes.rule, m, 1);
    const float* x = m.in(0);
    float* y = m.out(0);
    float* targets = m.out(1);
    auto* draws = m.out<MixDraw>(2);
    Map(m.stream, batch.samples(),
        [=] DOPPIO_DEVICE(Index n) { draws[n] = sampler.Draw(state->seed, state->serial, n); });
    Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) { y[i] = batch.Mixed(draws, x, i); });
    Map(m.stream, rows.count(), [=] DOPPIO_DEVICE(Index i) {
      const Index n = rows.PositionOf(i);
      targets[i] =
          batch.Target(draws[n], rows.MiddleOf(i), labels.Of(n), labels.Of(batch.PartnerOf(n)));
    });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(Mix);

Kernel MakeKernel(const ops::MixGrad& /*op*/, const KernelRequest& request) {
  const MixedBatch batch(request.in(0));
  const int64_t count = request.out().count();
  return {[=](const Operands& m) {
    const float* dy = m.in(0);
    const auto* draws = m.in<MixDraw>(1);
    float* dx = m.out();
    Map(m.stream, count, [=] DOPPIO_DEVICE(Index i) { dx[i] = batch.Gradient(draws, dy, i); });
  }};
}
DOPPIO_REGISTER_CUDA_KERNEL(MixGrad);

}  // namespace
}  // namespace doppio::cuda
