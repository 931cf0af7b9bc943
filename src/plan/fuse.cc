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
  return node.Is<ops::ConvolutionDataGrad, ops::PoolGrad, ops::LrnGrad>();
}

// Convolution, InnerProduct, Pooling, BatchNorm or Eltwise, then ReLU.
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
  const bool normalizes = fused.Is<ops::NormalizeGrad>();
  const size_t addend = normalizes ? size_t{ops::NormalizeGrad::kAddend} : ops::kAddendInput;
  if (!(normalizes || HasGradientEpilogue(fused)) || fused.inputs.size() > addend ||
      !IsPlainPairSum(consumer)) {
    return false;
  }
  fused.SetInput(addend, consumer.inputs[1 - slot]);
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
  if (consumer.outputs.size() != 1 || producer.backward != consumer.backward) return std::nullopt;
  Node fused{producer.op, producer.inputs, producer.outputs, {}, producer.backward};
  fused.outputs[0] = consumer.outputs[0];
  for (const Pattern pattern :
       {FuseRelu, FuseNormalizeAffine, FuseNormalizeSum, FuseGradientSum, FuseGradientGate}) {
    if (pattern(fused, consumer, slot)) return fused;
  }
  return std::nullopt;
}

// Whether the node's further outputs can wait until a later node's turn: they have no reader, or
// only a gradient's.
bool CanWait(const Graph& graph, const Node& node, const std::vector<int>& readers) {
  return !node.backward ||
         std::all_of(node.outputs.begin() + 1, node.outputs.end(), [&](ValueId id) {
           return id == kNoValue ||
                  readers[id] == (graph.values[id].space == Space::kArena ? 0 : 1);
         });
}

// The gradient of a convolution's bias, then that of its weights, which reads the same dy.
void FuseBiasGradient(const Graph& graph, const Target& target, Node& before, Node& node) {
  const auto* sum = std::get_if<ops::SumAround>(&before.op);
  if (!node.Is<ops::ConvolutionWeightGrad>() || sum == nullptr || sum->axis != 1 ||
      sum->axes != 1 || before.inputs != std::vector{node.inputs[1]}) {
    return;
  }
  node.outputs.push_back(before.outputs[0]);
  (target.CanFuse(graph, node) ? before : node).outputs.pop_back();
}

}  // namespace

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
      if (producer.outputs.empty() || !CanWait(graph, producer, readers)) continue;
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
    if (index > 0) FuseBiasGradient(graph, target, graph.nodes[index - 1], node);
    if (node.output(0) != kNoValue) producers[node.outputs[0]] = index;
  }
  std::erase_if(graph.nodes,
                [](const Node& node) { return node.outputs.empty() && !node.Is<ops::Host>(); });
}

}  // namespace doppio
