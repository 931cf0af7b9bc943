#pragma once

#include "graph/update_rule.h"

namespace doppio {

template <typename T>
[[gnu::always_inline]] constexpr T DecayOf(const UpdateRule& rule, float decay, T weight) {
  const T one = 1.0F - T{};
  const T sign = weight > 0 ? one : weight < 0 ? -one : T{};
  return decay * (rule.l1_decay ? sign : weight);
}

// Moves an average towards `weight`. In this form a weight that stays is its own average exactly.
template <typename T>
[[gnu::always_inline]] constexpr T MovedAverage(T average, T weight, float share) {
  return average + share * (weight - average);
}

// The solvers' arithmetic, for a float on the GPU or a vector of them on the CPU. It moves the
// history on, and returns what to subtract from `weight`. LAMB's is AdamW's, at the blob's rate.
template <UpdateRule::Kind Rule, typename T, typename SquareRoot>
[[gnu::always_inline]] constexpr T UpdateStep(const UpdateRule& rule,
                                              const RuleCorrections& corrections, float rate,
                                              float decay, T weight, T gradient, T& history,
                                              T& second, SquareRoot sqrt) {
  using Kind = UpdateRule::Kind;
  const T pull = DecayOf(rule, decay, weight);
  if constexpr (Rule != Kind::kAdamW) gradient += pull;

  const float momentum =
      rule.momentum * (Rule == Kind::kSgd || Rule == Kind::kNesterov ? corrections.momentum : 1);
  if constexpr (Rule == Kind::kSgd) {
    history = momentum * history + rate * gradient;
    return history;
  } else if constexpr (Rule == Kind::kNesterov) {
    const T previous = history;
    history = momentum * history + rate * gradient;
    return (1 + momentum) * history - momentum * previous;
  } else if constexpr (Rule == Kind::kAdaGrad) {
    history += gradient * gradient;
    return rate * gradient / (sqrt(history) + rule.delta);
  } else if constexpr (Rule == Kind::kRmsProp) {
    history = rule.square_decay * history + (1 - rule.square_decay) * gradient * gradient;
    return rate * gradient / (sqrt(history) + rule.delta);
  } else if constexpr (Rule == Kind::kAdaDelta) {
    history = momentum * history + (1 - momentum) * gradient * gradient;
    const T step = gradient * sqrt((second + rule.delta) / (history + rule.delta));
    second = momentum * second + (1 - momentum) * step * step;
    return rate * step;
  } else {
    static_assert(Rule == Kind::kAdam || Rule == Kind::kAdamW);
    history = momentum * history + (1 - momentum) * gradient;
    second = rule.square_decay * second + (1 - rule.square_decay) * gradient * gradient;
    const T step =
        rate * corrections.moments * history / (sqrt(second) + rule.delta * corrections.delta);
    return Rule == Kind::kAdamW ? step + rate * pull : step;
  }
}

// Whether a blob's rate depends on norms, which a pass before the update must then measure.
constexpr bool MeasuresBlobs(const UpdateRule& rule) {
  return rule.kind == UpdateRule::Kind::kLamb || rule.blob_rate != UpdateRule::BlobRate::kLrMult;
}

// The rate of a blob, given the norms of its weights and of its direction. That is its gradient
// without the decay, or for LAMB, AdamW's step at rate 1. Requires: MeasuresBlobs(rule).
constexpr float RateOfBlob(const UpdateRule& rule, float rate, float lr_mult, float weights,
                           float direction) {
  using BlobRate = UpdateRule::BlobRate;
  const bool has_ratio = weights > 0 && direction > 0;
  if (rule.kind == UpdateRule::Kind::kLamb) {
    return rate * lr_mult * (has_ratio ? weights / direction : 1);
  }
  // As in both forks, the ratio replaces a positive lr_mult, and LARS does not read decay_mult.
  if (lr_mult <= 0) return rate * lr_mult;
  const float decay = rule.blob_rate == BlobRate::kLars ? rule.weight_decay : 0;
  const float local = has_ratio ? rule.trust * weights / (direction + decay * weights) : 1;
  if (rule.blob_rate == BlobRate::kLarcClip) return local < rate ? local : rate;
  return rate * local;
}

}  // namespace doppio
