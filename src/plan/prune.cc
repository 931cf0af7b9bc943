#include <algorithm>

#include "plan/passes.h"

namespace doppio {

void Prune(Graph& graph, ValueId loss) {
  std::vector<bool> needed;
  needed.reserve(graph.values.size());
  for (const Value& value : graph.values) needed.push_back(value.space == Space::kGradients);
  graph.ForEachExport([&](ValueId value) { needed[value] = true; });
  needed[loss] = true;

  const auto is_needed = [&](ValueId value) { return value != kNoValue && needed[value]; };
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, is_needed)) {
      node.outputs.clear();
      continue;
    }
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) needed[input] = true;
    }
    // Only a gradient needs to know where the maxima were.
    if (node.Is<ops::Pool>() && !is_needed(node.output(1))) node.outputs.resize(1);
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

}  // namespace doppio
