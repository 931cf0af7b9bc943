#include "device/labels.h"

#include <fmt/core.h>

namespace doppio {

LabelledScores::LabelledScores(const OperandSpecs& specs) {
  const auto read = [&](const auto& op, const TensorSpec& scores) {
    extents = scores.Around(op.axis);
    rule = {extents.middle, op.ignore_label.has_value(), op.ignore_label.value_or(0)};
  };
  if (const auto* accuracy = std::get_if<ops::Accuracy>(&specs.node.op)) {
    read(*accuracy, specs.in(0));
  } else if (const auto* loss = std::get_if<ops::SoftmaxLoss>(&specs.node.op)) {
    read(*loss, specs.in(0));
  } else {
    read(std::get<ops::SoftmaxLossGrad>(specs.node.op).loss, specs.out());
  }
}

Error BadLabel(const OperandSpecs& specs, float label) {
  return specs.graph.layers[specs.node.layers[0]].Fault(
      fmt::format("label {} is outside the range 0 to {}", label,
                  LabelledScores(specs).rule.classes - 1),
      "number the classes from 0, raise the last layer's num_output, or set ignore_label");
}

}  // namespace doppio
