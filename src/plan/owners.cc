#include "plan/owners.h"

#include <numeric>
#include <utility>

namespace doppio {

std::vector<ValueId> FindOwners(const Plan& plan) {
  const Graph& graph = plan.graph;
  std::vector<ValueId> owners(graph.values.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (ValueId id = 0; id < std::ssize(owners); ++id) {
    if (graph.spec(id).pitch != 0) owners[id] = graph.values[id].whole;
  }
  for (const Plan::Loop& loop : plan.loops) {
    for (const auto* strides : {&loop.slice_strides, &loop.lane_strides}) {
      for (const auto& [id, stride] : *strides) owners[id] = graph.values[id].whole;
    }
  }
  for (const Node& node : graph.nodes) {
    if (node.is_view()) owners[node.outputs[0]] = node.inputs[0];
  }
  for (ValueId id = 0; id < std::ssize(owners); ++id) {
    ValueId root = id;
    while (owners[root] != root) root = owners[root];
    for (ValueId link = id; link != root;) link = std::exchange(owners[link], root);
  }
  return owners;
}

}  // namespace doppio
