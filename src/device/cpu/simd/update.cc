// Scaling, decay, history and the change of a weight in one pass.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"
#include "device/update_step.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

using Kind = UpdateRule::Kind;

template <Kind Rule>
void ApplyRule(int64_t count, const WeightUpdate& update) {
  constexpr bool kHasSecond = HistoryDepth(Rule) == 2;
  const WeightUpdate u = update;
  ForEachVector(count, [&](int64_t i, auto lanes) {
    const Vec weights = lanes.Load(u.weights + i);
    const Vec sign = weights > 0 ? Splat(1) : weights < 0 ? Splat(-1) : Vec{};
    Vec gradient = u.decay * (u.rule.l1_decay ? sign : weights);
    if (u.has_gradient) gradient += u.gradient_scale * lanes.Load(u.gradients + i);
    Vec history = lanes.Load(u.history + i);
    Vec second = kHasSecond ? lanes.Load(u.second_history + i) : Vec{};
    const Vec step =
        UpdateStep<Rule>(u.rule, u.rate, gradient, history, second, [](Vec x) { return Sqrt(x); });
    lanes.Store(u.history + i, history);
    if (kHasSecond) lanes.Store(u.second_history + i, second);
    lanes.Store(u.weights + i, weights - step);
    if (u.rule.keep_step) lanes.Store(u.gradients + i, step);
  });
}

void Apply(int64_t count, const WeightUpdate& update) {
  using Function = void (*)(int64_t, const WeightUpdate&);
  constexpr Function kByKind[] = {ApplyRule<Kind::kSgd>,      ApplyRule<Kind::kNesterov>,
                                  ApplyRule<Kind::kAdaGrad>,  ApplyRule<Kind::kRmsProp>,
                                  ApplyRule<Kind::kAdaDelta>, ApplyRule<Kind::kAdam>};
  kByKind[static_cast<int>(update.rule.kind)](count, update);
}

}  // namespace

const UpdateKernels kUpdate = {Apply};

}  // namespace doppio::simd::DOPPIO_ISA
