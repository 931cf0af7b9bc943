#include "device/labels.h"

#include <fmt/core.h>

#include "graph/op_type.h"

namespace doppio {

LabelledScores::LabelledScores(const OperandSpecs& specs) {
  const LabelUse use = specs.node.type().labels(specs);
  extents = use.extents;
  rule = {extents.middle, use.ignored.has_value(), use.ignored.value_or(0)};
  rule.are_targets = use.are_targets;
  rule.are_totals = use.are_totals;
}

Error BadLabel(const OperandSpecs& specs, float label) {
  const LayerOrigin& layer = specs.graph.layers[specs.node.layers[0]];
  const LabelRule rule = LabelledScores(specs).rule;
  if (rule.are_totals) {
    return layer.Fault(
        fmt::format("its second bottom has the scores' shape, and so holds soft targets, but those "
                    "of one sample add up to {}",
                    label),
        "make them probabilities that add up to 1, or give one label for each vector of scores");
  }
  const bool index = specs.node.type().PositionOf(Role::kIndices).has_value();
  return layer.Fault(
      fmt::format("{} {} is outside the range 0 to {}", index ? "index" : "label", label,
                  rule.classes - 1),
      index ? "number the entries from 0, or give the layer more of them to choose from"
            : "number the classes from 0, raise the last layer's num_output, or set ignore_label");
}

}  // namespace doppio
