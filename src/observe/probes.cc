#include "observe/probes.h"

#include <bit>
#include <cmath>
#include <utility>

#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "plan/passes.h"

namespace doppio {

Probes::Probes(Graph graph) : probed_(std::move(graph)) {
  contributions_.push_back(AddLoss(probed_));
  for (const Graph::RunningSum& sum : std::exchange(probed_.running_sums, {})) {
    contributions_.push_back(sum.statistic);
  }
  const std::map<int, ValueId> gradients = AddBackward(probed_);
  probed_.results.clear();
  probed_.forced_gradients.clear();
  for (const auto& [index, gradient] : gradients) {
    contributions_.push_back(gradient);
    squares_[gradient] = kNoValue;
  }

  nodes_ = std::exchange(probed_.nodes, {});
  for (const Graph::Input& input : probed_.inputs) Watch(input.value);
  for (const auto& [index, parameter] : probed_.parameters) Watch(parameter.value);
  // Each probe follows its value at once, so that no value lives longer for it.
  for (const Node& node : nodes_) {
    probed_.nodes.push_back(node);
    for (const ValueId output : node.outputs) Watch(output);
  }
}

ValueId Probes::Keep(Op op, ValueId value) {
  const ValueId result = probed_.Emit({std::move(op), {value}}, {});
  probed_.results.push_back({.value = result});
  return result;
}

void Probes::Watch(ValueId value) {
  if (value == kNoValue) return;
  const TensorSpec spec = probed_.spec(value);
  if (spec.type != DataType::kFloat || spec.count() == 0) return;
  // Unlike a sum of x, that of x - x cannot overflow.
  const ValueId difference = probed_.Emit({ops::Sum{{1, -1}}, {value, value}}, spec);
  zeros_[value] = Keep(ops::SumAround{.axis = 0, .axes = 0}, difference);
  if (squares_.contains(value)) squares_[value] = Keep(ops::SumOfSquares{}, value);
}

Finding Probes::Read(Program& program) const {
  const std::vector<bool> harmful = FindHarmful(program);
  const auto is_harmful = [&](ValueId value) { return value != kNoValue && harmful[value]; };
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    const Node& node = nodes_[index];
    if (!node.layers.empty() && std::ranges::any_of(node.outputs, is_harmful)) {
      return Blame(index, harmful);
    }
  }
  return LargestGradient(program);
}

// The values from which a chain of values that are not finite leads to a contribution.
std::vector<bool> Probes::FindHarmful(Program& program) const {
  std::vector<bool> harmful(probed_.values.size());
  const auto examine = [&](ValueId value) {
    const auto zero = zeros_.find(value);
    if (zero != zeros_.end()) harmful[value] = std::isnan(program.Read(zero->second)[0]);
  };
  const auto is_harmful = [&](ValueId value) { return value != kNoValue && harmful[value]; };
  std::ranges::for_each(contributions_, examine);
  for (size_t index = nodes_.size(); index-- > 0;) {
    const Node& node = nodes_[index];
    if (std::ranges::any_of(node.outputs, is_harmful)) std::ranges::for_each(node.inputs, examine);
  }
  return harmful;
}

Finding Probes::Blame(int node, const std::vector<bool>& harmful) const {
  for (const ValueId id : nodes_[node].inputs) {
    if (id == kNoValue || !harmful[id]) continue;
    const Value& value = probed_.values[id];
    if (value.space == Space::kInput) return {Finding::Kind::kData, node, value.input};
    if (value.space == Space::kParameters) return {Finding::Kind::kWeights, node};
  }
  return {Finding::Kind::kResult, node};
}

Finding Probes::LargestGradient(Program& program) const {
  Finding largest;
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    for (const ValueId output : nodes_[index].outputs) {
      const auto found = squares_.find(output);
      if (found == squares_.end() || found->second == kNoValue) continue;
      const auto size = std::bit_cast<int32_t>(program.Read(found->second)[0]);
      if (size > largest.size && !nodes_[index].layers.empty()) {
        largest = {.kind = Finding::Kind::kGradient, .node = index, .size = size};
      }
    }
  }
  return largest;
}

}  // namespace doppio
