#include <algorithm>
#include <utility>

#include "graph/gradients.h"
#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/movement.h"
#include "graph/ops/sources.h"
#include "plan/passes.h"

namespace doppio {
namespace {

// The values that depend on something whose gradient is asked for. Data and frozen layers do not,
// so no gradient is computed for them.
std::vector<bool> FindVariables(const Graph& graph) {
  std::vector<bool> variable(graph.values.size());
  for (const auto& [index, parameter] : graph.parameters) {
    variable[parameter.value] = parameter.wants_gradient;
  }
  for (const ValueId value : graph.forced_gradients) variable[value] = true;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!PassesGradient(node, i) || !variable[node.inputs[i]]) continue;
      for (const ValueId output : node.outputs) variable[output] = true;
    }
  }
  return variable;
}

class Backpropagator {
 public:
  explicit Backpropagator(Graph& graph)
      : graph_(graph), variable_(FindVariables(graph)), gradients_(graph.values.size(), kNoValue) {}

  // The gradient of each forward value, or kNoValue.
  std::vector<ValueId> Run() && {
    const size_t forward_nodes = graph_.nodes.size();
    for (const Graph::Blob& result : graph_.results) {
      if (!variable_[result.value]) continue;
      if (result.given_gradient != kNoValue) Add(result.value, result.given_gradient, {});
      if (result.loss_weight == 0) continue;
      const ops::Fill weight{.filler = {.offset = result.loss_weight}};
      Add(result.value, graph_.Emit({.op = weight, .backward = true}, graph_.spec(result.value)),
          {});
    }
    for (size_t index = forward_nodes; index-- > 0;) Visit(Node(graph_.nodes[index]));
    return std::move(gradients_);
  }

 private:
  void Visit(const Node& node) {
    std::vector<ValueId> output_gradients;
    output_gradients.reserve(node.outputs.size());
    for (const ValueId output : node.outputs) output_gradients.push_back(gradients_[output]);
    std::vector<bool> wanted(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      wanted[i] = PassesGradient(node, i) && variable_[node.inputs[i]];
    }
    if (std::ranges::count(output_gradients, kNoValue) == std::ssize(output_gradients) ||
        std::ranges::count(wanted, true) == 0) {
      return;
    }
    const std::vector<ValueId> gradients = EmitGradients(graph_, node, output_gradients, wanted);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i] != kNoValue) Add(node.inputs[i], gradients[i], node.layers);
    }
  }

  // One term at a time, so that each addition can be fused into the op that computes the term.
  void Add(ValueId value, ValueId term, const std::vector<int>& layers) {
    if (gradients_[value] != kNoValue) {
      term = graph_.Emit({ops::Sum{{1, 1}}, {gradients_[value], term}, {}, layers, true},
                         graph_.spec(value));
    }
    gradients_[value] = term;
  }

  Graph& graph_;
  std::vector<bool> variable_;
  std::vector<ValueId> gradients_;
};

}  // namespace

ValueId AddLoss(Graph& graph) {
  ops::Sum sum;
  std::vector<ValueId> terms;
  for (const Graph::Blob& result : graph.results) {
    if (result.loss_weight == 0) continue;
    sum.coefficients.push_back(result.loss_weight);
    terms.push_back(graph.Emit({ops::SumAround{.axis = 0, .axes = 0}, {result.value}}, {}));
  }
  return terms.empty() ? graph.Emit({ops::Fill{}}, {}) : graph.Emit({sum, terms}, {});
}

std::vector<bool> FindGradients(Graph graph) {
  std::vector<bool> has_gradient;
  for (const ValueId gradient : Backpropagator(graph).Run()) {
    has_gradient.push_back(gradient != kNoValue);
  }
  return has_gradient;
}

std::map<int, ValueId> AddBackward(Graph& graph) {
  const std::vector<ValueId> gradients = Backpropagator(graph).Run();
  const std::vector<ValueId> forced = std::exchange(graph.forced_gradients, {});
  for (int index = 0; index < std::ssize(forced); ++index) {
    ValueId gradient = gradients[forced[index]];
    if (gradient == kNoValue) continue;
    const TensorSpec row_major{graph.shape(gradient)};
    if (graph.spec(gradient) != row_major) {
      gradient = graph.Emit({.op = ops::Copy{}, .inputs = {gradient}, .backward = true}, row_major);
    }
    const int input = graph.values[forced[index]].input;
    graph.results.push_back({.name = input < 0 ? "" : graph.inputs[input].name,
                             .value = gradient,
                             .is_gradient = true,
                             .forced_index = index});
  }
  std::map<int, ValueId> of_parameters;
  for (const auto& [index, parameter] : graph.parameters) {
    if (gradients[parameter.value] != kNoValue) of_parameters[index] = gradients[parameter.value];
  }
  return of_parameters;
}

}  // namespace doppio
