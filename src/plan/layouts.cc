#include <algorithm>
#include <tuple>
#include <utility>

#include "plan/passes.h"

namespace doppio {
namespace {

class LayoutChooser {
 public:
  LayoutChooser(Graph& graph, const Target& target) : graph_(graph), target_(target) {}

  void Run() {
    for (Node& node : std::exchange(graph_.nodes, {})) {
      const Layout layout = LayoutOf(node);
      const DataType type = TypeOf(node, layout);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        node.inputs[i] =
            IsImageOperand(node, i)
                ? Converted(node.inputs[i], layout, type, node.layers)
                : Converted(node.inputs[i], Layout::kRowMajor, DataType::kFloat, node.layers);
      }
      for (const ValueId output : node.outputs) {
        // What is permuted is seldom an image afterwards.
        if (graph_.shape(output).rank() != 4 || node.Is<ops::Permute>()) continue;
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
    if (node.Is<ops::Transform>()) return false;
    if (node.Is<ops::Normalize>() && index == ops::Normalize::kAddend) return true;
    if (node.Is<ops::ConvolutionDataGrad>()) return index != 1;
    return index == 0 ||
           !node.Is<ops::Convolution, ops::Normalize, ops::Affine, ops::PRelu, ops::Gather>();
  }

  bool WorksInAnyLayout(const Node& node) const {
    if (node.Is<ops::View>()) return graph_.shape(node.inputs[0]) == graph_.shape(node.outputs[0]);
    if (const auto* affine = std::get_if<ops::Affine>(&node.op)) return affine->axes <= 1;
    return node
        .Is<ops::Relu, ops::Sum, ops::Product, ops::Max, ops::Dropout, ops::Concat, ops::Slice,
            ops::SumOfSquares, ops::Activation, ops::PRelu, ops::Gather, ops::Permute>();
  }

  Layout LayoutOf(const Node& node) const {
    if (node.Is<ops::Transform, ops::Convolution, ops::ConvolutionDataGrad, ops::Pool, ops::Lrn,
                ops::BatchStatistics, ops::Normalize>()) {
      return target_.ImageLayout(graph_, node);
    }
    if (!WorksInAnyLayout(node)) return Layout::kRowMajor;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (IsImageOperand(node, i) && graph_.spec(node.inputs[i]).layout != Layout::kRowMajor) {
        return graph_.spec(node.inputs[i]).layout;
      }
    }
    return Layout::kRowMajor;
  }

  DataType TypeOf(const Node& node, Layout layout) const {
    if (layout == Layout::kRowMajor) return DataType::kFloat;
    if (node.Is<ops::View>()) return graph_.spec(node.inputs[0]).type;
    return target_.ImageType(graph_, node);
  }

  // Bytes and integers keep their type.
  ValueId Converted(ValueId value, Layout layout, DataType type, const std::vector<int>& layers) {
    if (value == kNoValue) return value;
    TensorSpec spec = graph_.spec(value);
    const bool same_type = spec.type == type || !IsReal(spec.type);
    if (same_type && spec.layout == layout) return value;
    const auto [twin, is_new] = twins_.try_emplace({value, layout, type});
    if (is_new) {
      spec.layout = layout;
      if (!same_type) spec.type = type;
      const Op op = same_type && spec.LayoutsCoincide() ? Op(ops::View{}) : Op(ops::Copy{});
      twin->second = graph_.Emit({.op = op, .inputs = {value}, .layers = layers}, spec);
    }
    return twin->second;
  }

  Graph& graph_;
  const Target& target_;
  std::map<std::tuple<ValueId, Layout, DataType>, ValueId> twins_;  // Values in other forms.
};

}  // namespace

void ChooseLayouts(Graph& graph, const Target& target) { LayoutChooser(graph, target).Run(); }

}  // namespace doppio
