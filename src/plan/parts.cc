// Concat and Slice along the channels without copying: the parts lie in the whole, with a pitch.

#include <algorithm>
#include <utility>

#include "graph/ops/movement.h"
#include "plan/passes.h"

namespace doppio {
namespace {

class PartPlacer {
 public:
  PartPlacer(Graph& graph, const Target& target)
      : graph_(graph), can_be_part_(graph.values.size()), is_view_(graph.values.size()) {
    for (ValueId id = 0; id < std::ssize(graph.values); ++id) can_be_part_[id] = CanBeWhole(id);
    graph.ForEachExport([&](ValueId value) { can_be_part_[value] = false; });
    for (const Node& node : graph.nodes) {
      if (node.is_view()) is_view_[node.outputs[0]] = true;
      for (const auto* operands : {&node.inputs, &node.outputs}) {
        for (const ValueId value : *operands) {
          if (value == kNoValue || !can_be_part_[value]) continue;
          can_be_part_[value] = target.TakesPitch(graph, node, value);
        }
      }
    }
  }

  void Run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const auto* concat = node.As<ops::Concat>();
      const auto* slice = node.As<ops::Slice>();
      if (concat != nullptr && concat->axis == 1) {
        const bool has_zeros = std::ranges::count(node.inputs, kNoValue) > 0;
        if (Place(node.inputs, concat->sizes, node.outputs[0]) && !has_zeros) continue;
      }
      if (slice != nullptr && slice->axis == 1 &&
          Place(node.outputs, slice->sizes, node.inputs[0])) {
        continue;
      }
      graph_.nodes.push_back(std::move(node));
    }
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) SetPitch(id);
  }

 private:
  bool CanBeWhole(ValueId id) const {
    const Value& value = graph_.values[id];
    return value.space == Space::kArena && value.spec.layout == Layout::kChannelsLast &&
           !is_view_[id];
  }

  // Places as many of the parts in the whole as it can, and returns whether that was all of them.
  bool Place(const std::vector<ValueId>& parts, const std::vector<int64_t>& sizes, ValueId whole) {
    if (!CanBeWhole(whole)) return false;
    bool all = true;
    int64_t first_channel = 0;
    for (size_t i = 0; i < parts.size(); first_channel += sizes[i++]) {
      if (parts[i] == kNoValue) continue;
      all = all && can_be_part_[parts[i]];
      if (!can_be_part_[parts[i]]) continue;
      can_be_part_[parts[i]] = false;
      graph_.values[parts[i]].whole = whole;
      graph_.values[parts[i]].first_channel = first_channel;
    }
    return all;
  }

  // Gives a part the pitch of the outermost whole around it.
  void SetPitch(ValueId id) {
    const auto awaits = [&](ValueId value) {
      return graph_.values[value].whole != kNoValue && graph_.spec(value).pitch == 0;
    };
    ValueId known = id;
    while (awaits(known)) known = graph_.values[known].whole;
    for (; id != known; id = graph_.values[id].whole) {
      graph_.values[id].spec.pitch = graph_.spec(known).pixel_step();
    }
  }

  Graph& graph_;
  std::vector<bool> can_be_part_;
  std::vector<bool> is_view_;
};

}  // namespace

void PlaceParts(Graph& graph, const Target& target) { PartPlacer(graph, target).Run(); }

}  // namespace doppio
