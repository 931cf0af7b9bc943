#include <algorithm>
#include <optional>
#include <utility>

#include "plan/passes.h"

namespace doppio {
namespace {

// A pattern extends `fused`, so far a copy of the producer, with the work of `consumer`, whose
// input `slot` the producer computes. It returns false if it does not apply.
using Pattern = bool (*)(Node& fused, const Node& consumer, size_t slot);

bool IsPlainPairSum(const Node& node) {
  const auto* sum = std::get_if<ops::Sum>(&node.op);
  return sum != nullptr && !sum->relu && sum->coefficients == std::vector<float>{1, 1};
}

bool HasGradientEpilogue(const Node& node) {
  return node.Is<ops::ConvolutionDataGrad, ops::PoolGrad>();
}

// Convolution, InnerProduct, BatchNorm or Eltwise, then ReLU.
bool FuseRelu(Node& fused, const Node& consumer, size_t /*slot*/) {
  const auto* relu = std::get_if<ops::Relu>(&consumer.op);
  if (relu == nullptr || relu->negative_slope != 0) return false;
  const auto set_relu = [](auto& op) {
    if constexpr (requires { op.relu; }) op.relu = true;
    return requires { op.relu; };
  };
  return std::visit(set_relu, fused.op);
}

// BatchNorm, then Scale or Bias for each channel.
bool FuseNormalizeAffine(Node& fused, const Node& consumer, size_t slot) {
  const auto* normalize = std::get_if<ops::Normalize>(&fused.op);
  const auto* affine = std::get_if<ops::Affine>(&consumer.op);
  if (normalize == nullptr || normalize->relu || fused.inputs.size() > ops::Normalize::kScale ||
      affine == nullptr || affine->axis != 1 || affine->axes != 1 || slot != ops::Affine::kX) {
    return false;
  }
  fused.SetInput(ops::Normalize::kScale, consumer.input(ops::Affine::kScale));
  fused.SetInput(ops::Normalize::kShift, consumer.input(ops::Affine::kShift));
  return true;
}

// BatchNorm, then a residual connection.
bool FuseNormalizeSum(Node& fused, const Node& consumer, size_t slot) {
  const auto* normalize = std::get_if<ops::Normalize>(&fused.op);
  if (normalize == nullptr || normalize->relu || !IsPlainPairSum(consumer) ||
      fused.input(ops::Normalize::kAddend) != kNoValue) {
    return false;
  }
  fused.SetInput(ops::Normalize::kAddend, consumer.inputs[1 - slot]);
  return true;
}

// A gradient, then its sum with the gradient from another consumer of the same blob.
bool FuseGradientSum(Node& fused, const Node& consumer, size_t slot) {
  if (!HasGradientEpilogue(fused) || fused.inputs.size() > ops::kAddendInput ||
      !IsPlainPairSum(consumer)) {
    return false;
  }
  fused.SetInput(ops::kAddendInput, consumer.inputs[1 - slot]);
  return true;
}

// A gradient, then that of the ReLU before it.
bool FuseGradientGate(Node& fused, const Node& consumer, size_t slot) {
  const auto* relu = std::get_if<ops::ReluGrad>(&consumer.op);
  if (!HasGradientEpilogue(fused) || fused.input(ops::kGateInput) != kNoValue || relu == nullptr ||
      relu->negative_slope != 0 || slot != 0) {
    return false;
  }
  fused.SetInput(ops::kGateInput, consumer.inputs[1]);
  return true;
}

std::optional<Node> Merge(const Node& producer, const Node& consumer, size_t slot) {
  if (producer.outputs.size() != 1 || producer.backward != consumer.backward) return std::nullopt;
  Node fused{producer.op, producer.inputs, consumer.outputs, {}, producer.backward};
  for (const Pattern pattern :
       {FuseRelu, FuseNormalizeAffine, FuseNormalizeSum, FuseGradientSum, FuseGradientGate}) {
    if (pattern(fused, consumer, slot)) return fused;
  }
  return std::nullopt;
}

// A value that is used from outside, or lies outside the arena, counts as having a further reader.
std::vector<int> CountReaders(Graph& graph) {
  std::vector<int> readers;
  readers.reserve(graph.values.size());
  for (const Value& value : graph.values) readers.push_back(value.space == Space::kArena ? 0 : 1);
  graph.ForEachExport([&](ValueId value) { ++readers[value]; });
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) ++readers[input];
    }
  }
  return readers;
}

}  // namespace

void Fuse(Graph& graph, const Target& target) {
  const std::vector<int> readers = CountReaders(graph);
  std::vector<int> producers(graph.values.size(), -1);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node& node = graph.nodes[index];
    // The last operand first: it is usually the one computed last, so the least work is moved.
    for (size_t slot = node.inputs.size(); slot-- > 0;) {
      const ValueId input = node.inputs[slot];
      if (input == kNoValue || producers[input] < 0 || readers[input] != 1) continue;
      Node& producer = graph.nodes[producers[input]];
      std::optional<Node> fused = Merge(producer, node, slot);
      if (!fused || !target.CanFuse(graph, *fused)) continue;
      // Moved, since the list grows with each layer of a chain that fuses.
      fused->layers = std::move(producer.layers);
      if (!node.backward) {
        fused->layers.insert(fused->layers.end(), node.layers.begin(), node.layers.end());
      }
      // It runs in the consumer's place, where all its operands exist.
      node = std::move(*fused);
      producer.outputs.clear();
      break;
    }
    if (node.output(0) != kNoValue) producers[node.outputs[0]] = index;
  }
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.outputs.empty() && !node.Is<ops::Host>(); });
}

}  // namespace doppio
