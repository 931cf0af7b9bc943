#include <algorithm>
#include <utility>

#include "graph/ops/elementwise.h"
#include "graph/ops/movement.h"
#include "graph/ops/update.h"
#include "plan/passes.h"

namespace doppio {
namespace {

class Contributor {
 public:
  explicit Contributor(Graph& graph) : graph_(graph), movable_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) {
        if (output != kNoValue) movable_[output] = node.backward && !node.is_view();
      }
      // A bucket is summed in place, perhaps while later steps run, so none may read it.
      for (const ValueId input : node.inputs) {
        if (input != kNoValue) movable_[input] = false;
      }
    }
    graph.ForEachExport([&](ValueId value) { movable_[value] = false; });
  }

  // Has the node that computes `value` write straight into the buffer where it can.
  void AddValue(Contribution contribution, ValueId value) {
    if (movable_[value]) {
      movable_[value] = false;
    } else {
      value =
          graph_.Emit({.op = ops::Copy{}, .inputs = {value}, .backward = true}, graph_.spec(value));
    }
    Land(contribution, value);
  }

  // Adds `value` to what an earlier Plan has left in the buffer.
  void AddToEarlier(Contribution contribution, ValueId value) {
    const ValueId earlier = graph_.AddValue({.spec = graph_.spec(value)});
    Place(earlier, contribution.range);
    const Node sum{.op = ops::Sum{{1, 1}}, .inputs = {earlier, value}, .backward = true};
    Land(contribution, graph_.Emit(sum, graph_.spec(value)));
  }

  // `sums` are the updates of one parameter in a forward pass: several if layers share it.
  void AddRunningSum(Range range, const std::vector<Graph::RunningSum>& sums) {
    ops::Sum merge{std::vector<float>(sums.size())};
    std::vector<ValueId> statistics(sums.size());
    float decay = 1;  // Of the updates after this one.
    for (size_t i = sums.size(); i-- > 0;) {
      merge.coefficients[i] = sums[i].weight * decay;
      statistics[i] = sums[i].statistic;
      decay *= sums[i].decay;
    }
    const TensorSpec spec = graph_.spec(statistics[0]);
    Node share{ops::ShardShare{sums[0].weight, decay}, statistics, {}, {sums[0].layer}};
    if (sums.size() > 1) {
      share.op = ops::ShardShare{1, decay};
      share.inputs = {graph_.Emit({merge, statistics, {}, share.layers}, spec)};
    }
    Land({Contribution::Kind::kRunningSum, range, decay}, graph_.Emit(share, spec));
  }

  std::vector<Contribution> Finish() && {
    std::ranges::sort(contributions_, {}, [](const Contribution& c) { return c.range.begin; });
    return std::move(contributions_);
  }

 private:
  void Place(ValueId value, Range range) {
    graph_.values[value].space = Space::kGradients;
    graph_.values[value].offset = range.begin * static_cast<int64_t>(sizeof(float));
  }

  void Land(Contribution contribution, ValueId value) {
    Place(value, contribution.range);
    contributions_.push_back(contribution);
  }

  Graph& graph_;
  std::vector<bool> movable_;
  std::vector<Contribution> contributions_;
};

}  // namespace

std::vector<Contribution> AddContributions(Graph& graph, const ParameterTable& parameters,
                                           ValueId loss, const std::map<int, ValueId>& gradients,
                                           const std::vector<int>& added) {
  const auto forward_nodes = std::ranges::count(graph.nodes, false, &Node::backward);
  Contributor contributor(graph);
  for (const auto& [index, gradient] : gradients) {
    const Contribution contribution{Contribution::Kind::kGradient, parameters[index].range};
    if (std::ranges::binary_search(added, index)) {
      contributor.AddToEarlier(contribution, gradient);
    } else {
      contributor.AddValue(contribution, gradient);
    }
  }
  const auto earlier_nodes = std::ssize(graph.nodes);
  if (loss != kNoValue) {
    contributor.AddValue({Contribution::Kind::kLoss, ParameterTable::kLossRange}, loss);
    graph.nodes.back().backward = false;
  }
  std::map<int, std::vector<Graph::RunningSum>> sums_of_parameter;
  for (const Graph::RunningSum& sum : std::exchange(graph.running_sums, {})) {
    sums_of_parameter[sum.parameter].push_back(sum);
  }
  for (const auto& [index, sums] : sums_of_parameter) {
    contributor.AddRunningSum(parameters[index].range, sums);
  }
  // What the forward pass yields goes before the backward pass, or it would hold up every bucket.
  std::rotate(graph.nodes.begin() + forward_nodes, graph.nodes.begin() + earlier_nodes,
              graph.nodes.end());
  return std::move(contributor).Finish();
}

std::vector<Contribution> ContributionsOf(const std::vector<Graph::RunningSum>& sums,
                                          const ParameterTable& parameters) {
  std::map<int, Contribution> of_parameters;
  for (size_t i = sums.size(); i-- > 0;) {
    const Contribution first{Contribution::Kind::kRunningSum, parameters[sums[i].parameter].range};
    of_parameters.try_emplace(sums[i].parameter, first).first->second.decay *= sums[i].decay;
  }
  std::vector<Contribution> contributions;
  contributions.reserve(of_parameters.size());
  for (const auto& [index, contribution] : of_parameters) contributions.push_back(contribution);
  return contributions;
}

}  // namespace doppio
