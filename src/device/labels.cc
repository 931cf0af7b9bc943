#include "device/labels.h"

#include <fmt/core.h>

namespace doppio {

LabelledScores::LabelledScores(const OperandSpecs& specs) {
  const auto read = [&](const auto& op, const TensorSpec& scores) {
    extents = scores.Around(op.axis);
    rule = {extents.middle, op.ignore_label.has_value(), op.ignore_label.value_or(0)};
  };
  const auto read_terms = [&](const ops::ScoreLoss& op) {
    read(op, specs.in(0));
    rule.are_targets = op.kind >= ops::ScoreLoss::Kind::kSigmoidCrossEntropy;
  };
  const auto read_indices = [&](const ops::Gather& op, const TensorSpec& entries) {
    extents = entries.Around(op.axis);
    rule = {extents.middle, op.pads, ops::Gather::kPadding};
  };
  const Op& op = specs.node.op;
  if (const auto* accuracy = std::get_if<ops::Accuracy>(&op)) {
    read(*accuracy, specs.in(0));
  } else if (const auto* loss = std::get_if<ops::SoftmaxLoss>(&op)) {
    read(*loss, specs.in(0));
  } else if (const auto* terms = std::get_if<ops::ScoreLoss>(&op)) {
    read_terms(*terms);
  } else if (const auto* slopes = std::get_if<ops::ScoreLossGrad>(&op)) {
    read_terms(slopes->loss);
  } else if (const auto* gather = std::get_if<ops::Gather>(&op)) {
    read_indices(*gather, specs.in(0));
  } else if (const auto* scatter = std::get_if<ops::Scatter>(&op)) {
    read_indices(scatter->gather, specs.out());
  } else {
    read(std::get<ops::SoftmaxLossGrad>(op).loss, specs.out());
  }
}

Error BadLabel(const OperandSpecs& specs, float label) {
  const bool index = specs.node.Is<ops::Gather, ops::Scatter>();
  return specs.graph.layers[specs.node.layers[0]].Fault(
      fmt::format("{} {} is outside the range 0 to {}", index ? "index" : "label", label,
                  LabelledScores(specs).rule.classes - 1),
      index ? "number the entries from 0, or give the layer more of them to choose from"
            : "number the classes from 0, raise the last layer's num_output, or set ignore_label");
}

}  // namespace doppio
