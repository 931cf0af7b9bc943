#pragma once

#include "graph/op.h"

// One step of an LSTM, after its products.
namespace doppio::ops {

// (gates, previous c, carry) -> c, h. Each row of `gates` has the input, forget and output gates
// and the candidates, and `carry` has a factor for each row's previous c.
struct LstmCell {
  static const OpType kType;
};

// (gates, previous c, carry, [dc], [dh]) -> dgates, dprevious
struct LstmCellGrad {
  static const OpType kType;
};

}  // namespace doppio::ops
