#pragma once

#include <cstdint>

#include "graph/op.h"

// The ops that apply one function to each element.
namespace doppio::ops {

// (x) -> y
struct Relu {
  static const OpType kType;
  float negative_slope = 0;
};

// (dy, gate) -> dx = dy where gate > 0, else dy * negative_slope.
struct ReluGrad {
  static const OpType kType;
  float negative_slope = 0;
};

// (x, slopes, [gate]) -> y = x where the gate, or else x, is positive, else x * slope. There is a
// slope for each entry of axis 1, or one in all.
struct PRelu {
  static const OpType kType;
  bool shared = false;
};

// (x) -> y
struct Activation {
  static const OpType kType;
  enum class Kind : uint8_t {
    kSigmoid,
    kTanh,
    kSoftplus,
    kAbs,
    kElu,        // x where it is positive, else a * (exp(x) - 1)
    kSwish,      // x * sigmoid(a * x)
    kThreshold,  // 1 where x > a, else 0
    kClip,       // x, but within [a, b]
    kExp,        // exp(a * x + b)
    kLog,        // c * log(a * x + b)
    kPower,      // (a * x + b) ^ c
  };
  Kind kind = Kind::kSigmoid;
  float a = 1;
  float b = 0;
  float c = 1;

  constexpr bool SlopeNeedsOnlyOutput() const {
    return kind == Kind::kSigmoid || kind == Kind::kTanh || kind == Kind::kExp;
  }
};

// (dy, y or else x) -> dx
struct ActivationGrad {
  static const OpType kType;
  Activation activation;
};

}  // namespace doppio::ops
