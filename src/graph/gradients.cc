#include "graph/gradients.h"

#include <utility>

#include "graph/op_type.h"
#include "graph/ops/activations.h"

namespace doppio {

bool PassesGradient(const Node& node, size_t index) {
  const OpType& type = node.type();
  if (node.input(index) == kNoValue || type.gradient == nullptr) return false;
  if (type.blocks_gradient != nullptr && type.blocks_gradient(node)) return false;
  const Role role = type.RoleOf(index);
  return role == Role::kData || role == Role::kWeights || role == Role::kAddend;
}

std::vector<ValueId> EmitGradients(Graph& graph, const Node& node,
                                   const std::vector<ValueId>& output_gradients,
                                   const std::vector<bool>& wanted) {
  const OpType& type = node.type();
  GradientBuilder g(graph, node, output_gradients, wanted);
  if (g.dy_ != kNoValue || type.differentiates_all_outputs) {
    // The ReLU's gradient is a node of its own, which fusion can give to the op that computes dy.
    if (HasFusedRelu(node)) g.dy_ = g.EmitLike(g.y(), ops::ReluGrad{}, {g.dy_, g.y()});
    if (const auto addend = type.PositionOf(Role::kAddend)) g.PassThrough(*addend);
    type.gradient(g);
  }
  return std::move(g.gradients_);
}

GradientBuilder::GradientBuilder(Graph& graph, const Node& node,
                                 const std::vector<ValueId>& output_gradients,
                                 const std::vector<bool>& wanted)
    : graph_(graph),
      node_(node),
      output_gradients_(output_gradients),
      wanted_(wanted),
      dy_(output_gradients[0]),
      gradients_(node.inputs.size(), kNoValue) {}

void GradientBuilder::Set(size_t input, Op op, std::vector<ValueId> inputs) {
  if (Wants(input)) Append(std::move(op), std::move(inputs), {NewGradient(input)});
}

void GradientBuilder::PassThrough(size_t input) {
  if (Wants(input)) gradients_[input] = dy_;
}

ValueId GradientBuilder::NewGradient(size_t input) {
  return Wants(input) ? NewGradientOrScratch(input) : kNoValue;
}

ValueId GradientBuilder::NewGradientOrScratch(size_t input) {
  const ValueId gradient = graph_.AddValue({.spec = graph_.spec(node_.inputs[input])});
  if (Wants(input)) gradients_[input] = gradient;
  return gradient;
}

void GradientBuilder::Append(Op op, std::vector<ValueId> inputs, std::vector<ValueId> outputs) {
  graph_.nodes.push_back(
      {std::move(op), std::move(inputs), std::move(outputs), node_.layers, /*backward=*/true});
}

ValueId GradientBuilder::EmitLike(ValueId model, Op op, std::vector<ValueId> inputs) {
  const ValueId output = graph_.AddValue({.spec = graph_.spec(model)});
  Append(std::move(op), std::move(inputs), {output});
  return output;
}

void SelfAdjointGradient(GradientBuilder& g) { g.Set(0, g.node().op, {g.dy()}); }

}  // namespace doppio
