// Scaling, decay, history and the change of a weight in one pass, and the norms that may precede
// it.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"
#include "device/update_step.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

using Kind = UpdateRule::Kind;

template <typename Lanes>
DOPPIO_INLINE Vec GradientAt(const WeightUpdate& u, int64_t i, Lanes lanes) {
  return u.has_gradient ? u.gradient_scale * lanes.Load(u.gradients + i) : Vec{};
}

struct Moved {
  Vec step;
  Vec history;
  Vec second;
};

template <Kind Rule, typename Lanes>
DOPPIO_INLINE Moved Move(const WeightUpdate& u, float rate, Vec weights, int64_t i, Lanes lanes) {
  constexpr bool kHasSecond = HistoryDepth(Rule) == 2;
  Vec history = lanes.Load(u.history + i);
  Vec second = kHasSecond ? lanes.Load(u.second_history + i) : Vec{};
  const Vec step =
      UpdateStep<Rule>(u.rule, u.corrections, rate, u.decay, weights, GradientAt(u, i, lanes),
                       history, second, [](Vec x) { return Sqrt(x); });
  return {step, history, second};
}

BlobSquares Measure(int64_t count, const WeightUpdate& update) {
  const WeightUpdate u = update;
  Vec weight_squares{};
  Vec direction_squares{};
  ForEachVector(count, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec weights = lanes.Load(u.weights + i);
    const Vec direction = u.rule.kind == Kind::kLamb
                              ? Move<Kind::kAdamW>(u, 1, weights, i, lanes).step
                              : GradientAt(u, i, lanes);
    weight_squares += weights * weights;
    direction_squares += direction * direction;
  });
  BlobSquares sums{0, 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    sums.weights += weight_squares[lane];
    sums.direction += direction_squares[lane];
  }
  return sums;
}

template <Kind Rule>
void ApplyRule(int64_t count, const WeightUpdate& update) {
  constexpr bool kHasSecond = HistoryDepth(Rule) == 2;
  const WeightUpdate u = update;
  ForEachVector(count, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
    const Vec weights = lanes.Load(u.weights + i);
    const Moved moved = Move<Rule>(u, u.rate, weights, i, lanes);
    lanes.Store(u.history + i, moved.history);
    if (kHasSecond) lanes.Store(u.second_history + i, moved.second);
    lanes.Store(u.weights + i, weights - moved.step);
    if (u.rule.keep_step) lanes.Store(u.gradients + i, moved.step);
  });
}

void Apply(int64_t count, const WeightUpdate& update) {
  using Function = void (*)(int64_t, const WeightUpdate&);
  constexpr Function kByKind[] = {ApplyRule<Kind::kSgd>,      ApplyRule<Kind::kNesterov>,
                                  ApplyRule<Kind::kAdaGrad>,  ApplyRule<Kind::kRmsProp>,
                                  ApplyRule<Kind::kAdaDelta>, ApplyRule<Kind::kAdam>,
                                  ApplyRule<Kind::kAdamW>,    ApplyRule<Kind::kAdamW>};
  kByKind[static_cast<int>(update.rule.kind)](count, update);
}

}  // namespace

const UpdateKernels kUpdate = {Measure, Apply};

}  // namespace doppio::simd::DOPPIO_ISA
