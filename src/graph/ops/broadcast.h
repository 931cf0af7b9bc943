#pragma once

#include "graph/op.h"

// The ops that spread a small operand over a large one, or sum a large one to a small one.
namespace doppio::ops {

// (x, [scale], [shift]) -> y. The operands cover `axes` axes of x from `axis` on.
struct Affine {
  static const OpType kType;
  enum Input { kX, kScale, kShift };
  int axis = 1;
  int axes = 1;
};

// (a, [b]) -> the sums of a * b over all but `axes` axes from `axis` on.
struct SumAround {
  static const OpType kType;
  int axis = 1;
  int axes = 1;
};

// (x) -> factor * the sum of the squares of x
struct SumOfSquares {
  static const OpType kType;
  float factor = 1;
};

}  // namespace doppio::ops
