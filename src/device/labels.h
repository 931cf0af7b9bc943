#pragma once

#include "device/formulas.h"
#include "device/operands.h"

namespace doppio {

// How a SoftmaxLoss, its gradient or an Accuracy reads its scores and labels.
struct LabelledScores {
  explicit LabelledScores(const OperandSpecs& specs);

  Extents extents;  // Around the classes.
  LabelRule rule;
};

// The error for a label that such a node does not admit.
Error BadLabel(const OperandSpecs& specs, float label);

}  // namespace doppio
