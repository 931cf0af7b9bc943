#pragma once

#include "device/cuda/kernels/indexing.h"
#include "device/labels.h"

namespace doppio::cuda {

// An operand that holds labels or indices, as a kernel reads it.
struct Labels {
  static constexpr int kNone = -1;

  Labels(const LabelRule& label_rule, const Operands& m, size_t input)
      : rule(label_rule), values(m.in(input)), status(m.status), step(m.step) {}

  // The sample's class, or kNone.
  DOPPIO_DEVICE int Of(Index sample) const {
    return Counts(sample) ? static_cast<int>(values[sample]) : kNone;
  }

  // A bad label counts as ignored, and sets a flag that the host reads later.
  DOPPIO_DEVICE bool Counts(Index sample) const {
    const float label = values[sample];
    if (rule.Ignores(label)) return false;
    if (rule.Admits(label)) return true;
    // Threads may race here, but each writes a bad label of this one step.
    if (status->has_bad_label == 0) {
      status->label = label;
      status->step = step;
      status->has_bad_label = 1;
    }
    return false;
  }

  LabelRule rule;
  const float* values;
  Status* status;
  int step;
};

}  // namespace doppio::cuda
