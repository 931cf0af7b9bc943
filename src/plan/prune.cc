#include <algorithm>
#include <utility>

#include "graph/op_type.h"
#include "plan/passes.h"

namespace doppio {

void Prune(Graph& graph, ValueId loss) {
  std::vector<bool> needed;
  needed.reserve(graph.values.size());
  for (const Value& value : graph.values) needed.push_back(value.space != Space::kArena);
  graph.ForEachExport([&](ValueId value) { needed[value] = true; });
  needed[loss] = true;

  const auto is_needed = [&](ValueId value) { return value != kNoValue && needed[value]; };
  std::vector<Node> kept;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    Node& node = graph.nodes[index];
    const bool has_side_effect = node.type().has_side_effects && node.outputs.empty();
    if (!has_side_effect && std::ranges::none_of(node.outputs, is_needed)) continue;
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) needed[input] = true;
    }
    while (!node.outputs.empty() &&
           node.type().optional_outputs.contains(node.outputs.size() - 1) &&
           !is_needed(node.outputs.back())) {
      node.outputs.pop_back();
    }
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace doppio
