// The solvers' arithmetic: scaling, decay, history and the change of a weight in one pass.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

using Kind = UpdateRule::Kind;

// Returns what to subtract from the weights.
template <Kind Rule>
DOPPIO_INLINE Vec Step(const UpdateRule& rule, float rate, Vec gradient, Vec& history,
                       Vec& second) {
  const float momentum = rule.momentum;
  const Vec square = gradient * gradient;
  if constexpr (Rule == Kind::kSgd) {
    history = momentum * history + rate * gradient;
    return history;
  } else if constexpr (Rule == Kind::kNesterov) {
    const Vec previous = history;
    history = momentum * history + rate * gradient;
    return (1 + momentum) * history - momentum * previous;
  } else if constexpr (Rule == Kind::kAdaGrad) {
    history += square;
    return rate * gradient / (Sqrt(history) + rule.delta);
  } else if constexpr (Rule == Kind::kRmsProp) {
    history = rule.square_decay * history + (1 - rule.square_decay) * square;
    return rate * gradient / (Sqrt(history) + rule.delta);
  } else if constexpr (Rule == Kind::kAdaDelta) {
    history = momentum * history + (1 - momentum) * square;
    const Vec step = gradient * Sqrt((second + rule.delta) / (history + rule.delta));
    second = momentum * second + (1 - momentum) * step * step;
    return rate * step;
  } else {
    history = momentum * history + (1 - momentum) * gradient;
    second = rule.square_decay * second + (1 - rule.square_decay) * square;
    return rate * history / (Sqrt(second) + rule.delta);
  }
}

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
    const Vec step = Step<Rule>(u.rule, u.rate, gradient, history, second);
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
