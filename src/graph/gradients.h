#pragma once

#include <vector>

#include "graph/graph.h"

namespace doppio {

// Whether a gradient flows from the node's outputs to its input `index`.
bool PassesGradient(const Node& node, size_t index);

// Appends the nodes that compute the gradients of `node`'s inputs, and returns those gradients.
// `output_gradients` has an entry for each output, `wanted` and the result one for each input.
// kNoValue stands for zero. A gradient has the shape and layout of its value.
// Requires: `node` is not an element of graph.nodes, and a gradient passes to each wanted input.
std::vector<ValueId> EmitGradients(Graph& graph, const Node& node,
                                   const std::vector<ValueId>& output_gradients,
                                   const std::vector<bool>& wanted);

// What an op's gradient rule works with. A rule may give the gradient of every input, since the
// calls for inputs whose gradient is not wanted do nothing.
class GradientBuilder {
 public:
  // The forward node.
  const Node& node() const { return node_; }
  template <typename Kind>
  const Kind& op() const {
    return node_.op.Get<Kind>();
  }
  ValueId x() const { return node_.inputs[0]; }
  ValueId y() const { return node_.outputs[0]; }
  // The gradient of the first output, from before any fused ReLU.
  ValueId dy() const { return dy_; }
  const std::vector<ValueId>& output_gradients() const { return output_gradients_; }
  bool Wants(size_t input) const { return input < wanted_.size() && wanted_[input]; }

  // Makes the one output of a new node the gradient of `input`.
  void Set(size_t input, Op op, std::vector<ValueId> inputs);
  // Makes dy the gradient of `input`.
  void PassThrough(size_t input);

  // Both return a new value as the gradient of `input`, for the rule to give to Append as an
  // output. If that gradient is not wanted, the first returns kNoValue and the second a value that
  // nothing reads.
  ValueId NewGradient(size_t input);
  ValueId NewGradientOrScratch(size_t input);
  void Append(Op op, std::vector<ValueId> inputs, std::vector<ValueId> outputs);
  // Appends a node with one output, which has the spec of `model`, and returns that output.
  ValueId EmitLike(ValueId model, Op op, std::vector<ValueId> inputs);

 private:
  friend std::vector<ValueId> EmitGradients(Graph& graph, const Node& node,
                                            const std::vector<ValueId>& output_gradients,
                                            const std::vector<bool>& wanted);

  GradientBuilder(Graph& graph, const Node& node, const std::vector<ValueId>& output_gradients,
                  const std::vector<bool>& wanted);

  Graph& graph_;
  const Node& node_;
  const std::vector<ValueId>& output_gradients_;
  const std::vector<bool>& wanted_;
  ValueId dy_;
  std::vector<ValueId> gradients_;
};

// The rule of an op that is linear in its one input, and is its own transpose.
void SelfAdjointGradient(GradientBuilder& g);

}  // namespace doppio
