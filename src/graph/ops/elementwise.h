#pragma once

#include <string>
#include <vector>

#include "graph/op.h"

// The ops that combine or mask inputs of one shape, element by element.
namespace doppio::ops {

// (x...) -> y
struct Sum {
  static const OpType kType;
  std::vector<float> coefficients;
  bool relu = false;  // Fused.
};

// (x...) -> y
struct Product {
  static const OpType kType;
};

// (x...) -> y
struct Max {
  static const OpType kType;
};

// (dy, x...) -> dx of input `index`.
struct MaxGrad {
  static const OpType kType;
  int index = 0;
};

// (x) -> y. The mask is recomputed, not stored, so the op is its own gradient.
struct Dropout {
  static const OpType kType;
  float ratio = 0.5;
  std::string stream;
};

}  // namespace doppio::ops
