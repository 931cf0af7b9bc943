#include <algorithm>
#include <utility>

#include "plan/owners.h"
#include "plan/passes.h"

namespace doppio {
namespace {

// Gives a place outside the arena to each value that one pass writes and the other reads, and
// returns the size of them all.
int64_t SaveForBackward(Plan& plan) {
  constexpr int64_t kAlignment = 256;  // Enough for every device.
  Graph& graph = plan.graph;
  const std::vector<ValueId> owners = FindOwners(plan);
  std::vector<bool> is_forward(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId output : node.outputs) {
      if (output != kNoValue && !node.backward) is_forward[owners[output]] = true;
    }
  }
  int64_t bytes = 0;
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input == kNoValue || !node.backward || !is_forward[owners[input]]) continue;
      Value& value = graph.values[owners[input]];
      if (value.space != Space::kArena) continue;
      value.space = Space::kSaved;
      value.offset = std::exchange(bytes, bytes + RoundUp(value.spec.bytes(), kAlignment));
    }
  }
  return bytes;
}

}  // namespace

Plan SplitOffBackward(Plan& plan) {
  plan.saved_bytes = SaveForBackward(plan);
  Plan backward = plan;
  backward.loss = kNoValue;
  const auto given = std::ranges::count_if(plan.graph.results, [](const Graph::Blob& result) {
    return result.given_gradient != kNoValue;
  });
  plan.graph.inputs.resize(plan.graph.inputs.size() - given);
  for (Plan* half : {&plan, &backward}) {
    const bool is_backward = half == &backward;
    std::erase_if(half->graph.nodes,
                  [&](const Node& node) { return node.backward != is_backward; });
    std::erase_if(half->graph.results,
                  [&](const Graph::Blob& result) { return result.is_gradient != is_backward; });
    std::erase_if(half->contributions, [&](const Contribution& part) {
      return (part.kind == Contribution::Kind::kGradient) != is_backward;
    });
  }
  return backward;
}

}  // namespace doppio
