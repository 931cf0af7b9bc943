#pragma once

#include "graph/update_rule.h"

namespace doppio {

// The solvers' arithmetic, for a float on the GPU or a vector of them on the CPU. It moves the
// history on, and returns what to subtract from the weights. `gradient` includes the decay.
template <UpdateRule::Kind Rule, typename T, typename SquareRoot>
[[gnu::always_inline]] constexpr T UpdateStep(const UpdateRule& rule, float rate, T gradient,
                                              T& history, T& second, SquareRoot sqrt) {
  using Kind = UpdateRule::Kind;
  const float momentum = rule.momentum;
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
    history = momentum * history + (1 - momentum) * gradient;
    second = rule.square_decay * second + (1 - rule.square_decay) * gradient * gradient;
    return rate * history / (sqrt(second) + rule.delta);
  }
}

}  // namespace doppio
