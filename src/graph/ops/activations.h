#pragma once

#include "graph/activation_kind.h"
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

// (x, slopes) -> y = x where it is positive, else x * slope. There is a slope for each entry of
// axis 1, or one in all.
struct PRelu {
  static const OpType kType;
  bool shared = false;
};

// (dy, x, slopes) -> [dx], [dslopes]
struct PReluGrad {
  static const OpType kType;
  PRelu forward;
};

// (x) -> y
struct Activation {
  static const OpType kType;
  using Kind = ActivationKind;
  Kind kind = Kind::kSigmoid;
  float a = 1;
  float b = 0;
  float c = 1;
};

// (dy, y or else x) -> dx
struct ActivationGrad {
  static const OpType kType;
  Activation activation;
};

}  // namespace doppio::ops
