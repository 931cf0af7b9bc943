#include "device/labels.h"

#include <fmt/core.h>

#include "graph/op_type.h"

namespace doppio {

LabelledScores::LabelledScores(const OperandSpecs& specs) {
  const LabelUse use = specs.node.type().labels(specs);
  extents = use.extents;
  rule = {extents.middle, use.ignored.has_value(), use.ignored.value_or(0)};
  rule.are_targets = use.are_targets;
}

Error BadLabel(const OperandSpecs& specs, float label) {
  const bool index = specs.node.type().PositionOf(Role::kIndices).has_value();
  return specs.graph.layers[specs.node.layers[0]].Fault(
      fmt::format("{} {} is outside the range 0 to {}", index ? "index" : "label", label,
                  LabelledScores(specs).rule.classes - 1),
      index ? "number the entries from 0, or give the layer more of them to choose from"
            : "number the classes from 0, raise the last layer's num_output, or set ignore_label");
}

}  // namespace doppio
