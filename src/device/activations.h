#pragma once

#include <cmath>
#include <cstdint>

#include "graph/ops/activations.h"

// The arithmetic of Activation and LstmCell, for every device. Only a template can be constexpr
// with these functions, and nvcc needs that to compile it for the GPU.
namespace doppio {

using ActivationKind = ops::Activation::Kind;

template <typename = void>
constexpr float Sigmoid(float x) {
  return 1 / (1 + std::exp(-x));
}

// log(1 + exp(x)), without overflow.
template <typename = void>
constexpr float Softplus(float x) {
  return (x > 0 ? x : 0) + std::log1p(std::exp(x > 0 ? -x : x));
}

// The common exponents are much cheaper than pow.
template <typename = void>
constexpr float RaisedTo(float x, float exponent) {
  if (exponent == 0) return 1;
  if (exponent == 1) return x;
  return exponent == 2 ? x * x : std::pow(x, exponent);
}

// A NaN input gives NaN, so that divergence is seen.
template <typename = void>
constexpr float Activate(const ops::Activation& f, float x) {
  switch (f.kind) {
    case ActivationKind::kSigmoid:
      return Sigmoid(x);
    case ActivationKind::kTanh:
      return std::tanh(x);
    case ActivationKind::kSoftplus:
      return Softplus(x);
    case ActivationKind::kAbs:
      return std::abs(x);
    case ActivationKind::kElu:
      return x > 0 ? x : f.a * (std::exp(x) - 1);
    case ActivationKind::kSwish:
      return x * Sigmoid(f.a * x);
    case ActivationKind::kThreshold:
      return x > f.a ? 1 : 0;
    case ActivationKind::kClip:
      return x < f.a ? f.a : x > f.b ? f.b : x;
    case ActivationKind::kExp:
      return std::exp(f.a * x + f.b);
    case ActivationKind::kLog:
      return f.c * std::log(f.a * x + f.b);
    case ActivationKind::kPower:
      break;
  }
  return RaisedTo(f.a * x + f.b, f.c);
}

// Returns the derivative. `at` is the function's output if SlopeNeedsOnlyOutput(), else its input.
template <typename = void>
constexpr float SlopeOf(const ops::Activation& f, float at) {
  switch (f.kind) {
    case ActivationKind::kSigmoid:
      return at * (1 - at);
    case ActivationKind::kTanh:
      return 1 - at * at;
    case ActivationKind::kSoftplus:
      return Sigmoid(at);
    case ActivationKind::kAbs:
      return at > 0 ? 1.0F : at < 0 ? -1.0F : 0.0F;
    case ActivationKind::kElu:
      return at > 0 ? 1 : f.a * std::exp(at);
    case ActivationKind::kSwish: {
      const float gate = Sigmoid(f.a * at);
      return gate * (1 + f.a * at * (1 - gate));
    }
    case ActivationKind::kThreshold:
      return 0;
    case ActivationKind::kClip:
      return at >= f.a && at <= f.b ? 1 : 0;
    case ActivationKind::kExp:
      return f.a * at;
    case ActivationKind::kLog:
      return f.c * f.a / (f.a * at + f.b);
    case ActivationKind::kPower:
      break;
  }
  return f.a * f.c == 0 ? 0 : f.a * f.c * RaisedTo(f.a * at + f.b, f.c - 1);
}

// The operands of LstmCell and of its gradient. Element i is one unit of one row.
struct LstmCells {
  int64_t units;
  const float* gates;
  const float* previous;
  const float* carry;

  struct Cell {
    int64_t first_gate;
    float input;
    float forget;
    float output;
    float candidate;
    float carry;
    float previous;
    float c;
    float squashed_c;
  };

  template <typename = void>
  constexpr Cell At(int64_t i) const {
    const int64_t row = i / units;
    Cell cell{.first_gate = i + 3 * units * row, .carry = carry[row]};
    cell.input = Sigmoid(gates[cell.first_gate]);
    cell.forget = Sigmoid(gates[cell.first_gate + units]);
    cell.output = Sigmoid(gates[cell.first_gate + 2 * units]);
    cell.candidate = std::tanh(gates[cell.first_gate + 3 * units]);
    cell.previous = cell.carry * previous[i];
    cell.c = cell.forget * cell.previous + cell.input * cell.candidate;
    cell.squashed_c = std::tanh(cell.c);
    return cell;
  }

  template <typename = void>
  constexpr void Forward(int64_t i, float* c, float* h) const {
    const Cell cell = At(i);
    c[i] = cell.c;
    h[i] = cell.output * cell.squashed_c;
  }

  // `dc` or `dh` may be null.
  template <typename = void>
  constexpr void Backward(int64_t i, const float* dc, const float* dh, float* dgates,
                          float* dprevious) const {
    const Cell cell = At(i);
    const float from_h = dh != nullptr ? dh[i] : 0;
    const float total = (dc != nullptr ? dc[i] : 0) +
                        from_h * cell.output * (1 - cell.squashed_c * cell.squashed_c);
    float* d = dgates + cell.first_gate;
    d[0] = total * cell.candidate * cell.input * (1 - cell.input);
    d[units] = total * cell.previous * cell.forget * (1 - cell.forget);
    d[2 * units] = from_h * cell.squashed_c * cell.output * (1 - cell.output);
    d[3 * units] = total * cell.input * (1 - cell.candidate * cell.candidate);
    dprevious[i] = total * cell.forget * cell.carry;
  }
};

}  // namespace doppio
