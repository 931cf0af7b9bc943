#pragma once

#include <cstdint>

#include "graph/op.h"
#include "graph/ops/gradient_epilogue.h"

// Local response normalisation.
namespace doppio::ops {

// (x) -> y = x * (k + alpha * the sum of squares around x) ^ -beta
struct Lrn {
  static const OpType kType;
  bool within_channel = false;
  int64_t size = 5;
  float alpha = 1;  // Already divided by the window's area.
  float beta = 0.75;
  float k = 1;
};

// (dy, x, [addend], [gate]) -> dx
struct LrnGrad {
  static const OpType kType;
  Lrn lrn;
};

}  // namespace doppio::ops
