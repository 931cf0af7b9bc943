#pragma once

#include "graph/op.h"

// The product of two matrices.
namespace doppio::ops {

// (a, b, [bias]) -> y, all matrices but the bias, which is added to each row.
struct MatMul {
  static const OpType kType;
  bool transpose_a = false;
  bool transpose_b = false;
  bool relu = false;  // Fused.
};

}  // namespace doppio::ops
