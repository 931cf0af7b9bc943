// The backward pass needs both sides of a BatchNorm: its input for its own gradient, and its output
// for that of the next layer's weights. Computing the output again frees its memory in between.

#include <map>
#include <set>
#include <utility>

#include "graph/ops/movement.h"
#include "graph/ops/normalization.h"
#include "plan/passes.h"

namespace doppio {
namespace {

// The outputs that are worth computing again, and the nodes that do so.
std::map<ValueId, Node> FindRecomputable(Graph& graph, const Target& target) {
  constexpr int64_t kLeastBytes = 1 << 20;
  std::vector<int> other_readers = CountReaders(graph);
  std::set<ValueId> kept_anyway;
  for (const Node& node : graph.nodes) {
    if (node.Is<ops::NormalizeGrad>()) kept_anyway.insert(node.inputs[ops::NormalizeGrad::kX]);
    // These give their inputs' memory another name, under which it may live on.
    if (node.is_view() || node.Is<ops::Concat, ops::Slice>()) continue;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) --other_readers[input];
    }
  }
  std::map<ValueId, Node> found;
  for (const Node& node : graph.nodes) {
    if (!node.Is<ops::Normalize>() || node.input(ops::Normalize::kAddend) != kNoValue) continue;
    // Any activation but the ReLU takes too long to repeat.
    if (node.As<ops::Normalize>()->activation) continue;
    const ValueId y = node.outputs[0];
    // A kernel that runs in slices hands its result over in cache, so it costs next to nothing.
    if (kept_anyway.contains(node.inputs[ops::Normalize::kX]) && !kept_anyway.contains(y) &&
        other_readers[y] == 0 && graph.spec(y).bytes() >= kLeastBytes &&
        target.LeastSlice(graph, node) > 0) {
      found.emplace(y, node);
    }
  }
  return found;
}

}  // namespace

void RecomputeNormalized(Graph& graph, const Target& target) {
  std::map<ValueId, Node> producers = FindRecomputable(graph, target);
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& input : node.inputs) {
      const auto found = producers.find(input);
      if (!node.backward || found == producers.end()) continue;
      Node& again = found->second;
      if (!std::exchange(again.backward, true)) {
        again.outputs[0] = graph.AddValue({.spec = graph.spec(input)});
        again.layers = node.layers;
        graph.nodes.push_back(again);
      }
      input = again.outputs[0];
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace doppio
