#pragma once

#include <cstdint>

namespace doppio {

// The functions of one element. a, b and c are the settings of ops::Activation.
enum class ActivationKind : uint8_t {
  kSigmoid,
  kTanh,
  kSoftplus,
  kAbs,
  kLeaky,        // x where it is positive, else a * x
  kElu,          // x where it is positive, else a * (exp(x) - 1)
  kSwish,        // x * sigmoid(a * x)
  kThreshold,    // 1 where x > a, else 0
  kClip,         // x, but within [a, b]
  kExp,          // exp(a * x + b)
  kLog,          // c * log(a * x + b)
  kGelu,         // x * the standard normal distribution function at x
  kGeluTanh,     // Its approximation by tanh
  kHardSwish,    // x * (x / 6 + 1 / 2, but within [0, 1])
  kHardSigmoid,  // a * x + b, but within [0, 1]
  kPower,        // (a * x + b) ^ c
};

// Whether the derivative follows from the output, which frees the input. F has the members of
// ops::Activation.
template <typename F>
[[gnu::always_inline]] constexpr bool SlopeNeedsOnlyOutput(const F& f) {
  return f.kind == ActivationKind::kSigmoid || f.kind == ActivationKind::kTanh ||
         f.kind == ActivationKind::kExp || (f.kind == ActivationKind::kElu && f.a >= 0);
}

}  // namespace doppio
