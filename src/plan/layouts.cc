#include <algorithm>
#include <tuple>
#include <utility>

#include "graph/op_type.h"
#include "graph/ops/movement.h"
#include "plan/passes.h"

namespace doppio {
namespace {

class LayoutChooser {
 public:
  LayoutChooser(Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  void Run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const LayoutRule rule = RuleOf(node);
      const Layout layout = LayoutOf(node, rule);
      const DataType type = TypeOf(node, layout);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        node.inputs[i] =
            IsImageOperand(node, i)
                ? Converted(node.inputs[i], layout, type, node.layers)
                : Converted(node.inputs[i], Layout::kRowMajor, DataType::kFloat, node.layers);
      }
      for (const ValueId output : node.outputs) {
        if (graph_.shape(output).rank() != 4 || rule == LayoutRule::kAnyInput) continue;
        TensorSpec& spec = graph_.values[output].spec;
        spec.layout = layout;
        if (IsReal(spec.type)) spec.type = type;
      }
      graph_.nodes.push_back(std::move(node));
    }
    for (Graph::Blob& result : graph_.results) {
      result.value = Converted(result.value, Layout::kRowMajor, DataType::kFloat, {});
    }
  }

 private:
  static bool IsReal(DataType type) {
    return type == DataType::kFloat || type == DataType::kBfloat16;
  }

  // False for weights, scales and the like, which keep the layout of their files.
  static bool IsImageOperand(const Node& node, size_t index) {
    const Role role = node.type().RoleOf(index);
    return role == Role::kData || role == Role::kAddend || role == Role::kGate;
  }

  LayoutRule RuleOf(const Node& node) const {
    const auto rule = node.type().layout;
    return rule != nullptr ? rule({graph_, node}) : LayoutRule::kRowMajor;
  }

  Layout LayoutOf(const Node& node, LayoutRule rule) const {
    if (rule == LayoutRule::kImages) return target_.ImageLayout(graph_, node);
    if (rule == LayoutRule::kRowMajor) return Layout::kRowMajor;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (IsImageOperand(node, i) && graph_.spec(node.inputs[i]).layout != Layout::kRowMajor) {
        return graph_.spec(node.inputs[i]).layout;
      }
    }
    return Layout::kRowMajor;
  }

  DataType TypeOf(const Node& node, Layout layout) const {
    if (layout == Layout::kRowMajor) return DataType::kFloat;
    if (node.is_view()) return graph_.spec(node.inputs[0]).type;
    return target_.ImageType(graph_, node);
  }

  // Returns the value in that layout and type. Bytes and integers keep their type.
  ValueId Converted(ValueId value, Layout layout, DataType type, const std::vector<int>& layers) {
    if (value == kNoValue) return value;
    TensorSpec spec = graph_.spec(value);
    const bool same_type = spec.type == type || !IsReal(spec.type);
    if (same_type && spec.layout == layout) return value;
    const auto [conversion, is_new] = conversions_.try_emplace({value, layout, type});
    if (is_new) {
      spec.layout = layout;
      if (!same_type) spec.type = type;
      const Op op = same_type && spec.LayoutsCoincide() ? Op(ops::View{}) : Op(ops::Copy{});
      conversion->second = graph_.Emit({.op = op, .inputs = {value}, .layers = layers}, spec);
    }
    return conversion->second;
  }

  Graph& graph_;
  const Target& target_;
  std::map<std::tuple<ValueId, Layout, DataType>, ValueId> conversions_;  // Each is made only once.
};

}  // namespace

void ChooseLayouts(Graph& graph, const Target& target) { LayoutChooser(graph, target).Run(); }

}  // namespace doppio
