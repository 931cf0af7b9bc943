// What a convolution can apply to each block of its result while that is in cache. BatchNorm with
// stored statistics is a gain and an offset for each channel. The weights stay as they are, so
// nothing goes stale.

#include <optional>
#include <type_traits>
#include <utility>

#include "graph/ops/activations.h"
#include "graph/ops/convolution.h"
#include "graph/ops/normalization.h"
#include "plan/passes.h"

namespace doppio {
namespace {

Node Folded(Node convolution, const Node& normalization) {
  using From = ops::Normalize;
  using To = ops::Convolution;
  // This names every setting of Normalize. One that is added there must be taken over here, or
  // keep FoldNormalizations from folding.
  const auto& [epsilon, batch_statistics, relu, activation] = *normalization.As<From>();
  convolution.As<To>()->epsilon = epsilon;
  convolution.As<To>()->relu = relu;
  convolution.As<To>()->activation = activation;
  convolution.SetInput(To::kAddend, normalization.input(From::kAddend));
  convolution.SetInput(To::kMean, normalization.input(From::kMean));
  convolution.SetInput(To::kVariance, normalization.input(From::kVariance));
  convolution.SetInput(To::kScale, normalization.input(From::kScale));
  convolution.SetInput(To::kShift, normalization.input(From::kShift));
  convolution.outputs = normalization.outputs;
  convolution.layers.insert(convolution.layers.end(), normalization.layers.begin(),
                            normalization.layers.end());
  return convolution;
}

// The function that the node applies, or whose gradient it computes, unless it is the plain ReLU.
template <typename General, typename Rectifier>
std::optional<ops::Activation> FunctionOf(const Node& node) {
  if (const auto* relu = node.As<Rectifier>(); relu != nullptr && relu->negative_slope != 0) {
    return ops::Activation{ActivationKind::kLeaky, relu->negative_slope};
  }
  const auto* op = node.As<General>();
  if (op == nullptr) return std::nullopt;
  if constexpr (std::is_same_v<General, ops::Activation>) {
    return *op;
  } else {
    return op->activation;
  }
}

// If others read the convolution's own result, as the activation's gradient may, it is kept.
std::optional<Node> WithActivation(const Node& producer, const Node& consumer, int readers) {
  const auto* op = producer.As<ops::Convolution>();
  const auto function = FunctionOf<ops::Activation, ops::Relu>(consumer);
  if (op == nullptr || op->relu || op->activation || !function) return std::nullopt;
  Node folded = producer;
  folded.As<ops::Convolution>()->activation = function;
  folded.outputs = consumer.outputs;
  if (readers > 1) folded.outputs.push_back(producer.outputs[0]);
  folded.layers.insert(folded.layers.end(), consumer.layers.begin(), consumer.layers.end());
  return folded;
}

std::optional<Node> WithSlope(const Node& producer, const Node& consumer, int readers) {
  const auto function = FunctionOf<ops::ActivationGrad, ops::ReluGrad>(consumer);
  if (!producer.Is<ops::ConvolutionDataGrad>() || producer.input(ops::kGateInput) != kNoValue ||
      readers > 1 || !function) {
    return std::nullopt;
  }
  Node folded = producer;
  folded.As<ops::ConvolutionDataGrad>()->activation = function;
  folded.SetInput(ops::kGateInput, consumer.inputs[1]);
  folded.outputs = consumer.outputs;
  return folded;
}

}  // namespace

void FoldNormalizations(Graph& graph, const Target& target) {
  const std::vector<int> readers = CountReaders(graph);
  std::vector<Node*> convolutions(graph.values.size());  // By their outputs.
  for (Node& node : graph.nodes) {
    if (const auto* convolution = node.As<ops::Convolution>()) {
      if (!convolution->relu && readers[node.outputs[0]] == 1) {
        convolutions[node.outputs[0]] = &node;
      }
    }
    const auto* normalize = node.As<ops::Normalize>();
    if (normalize == nullptr || normalize->batch_statistics) continue;
    Node* const producer = convolutions[node.inputs[ops::Normalize::kX]];
    if (producer == nullptr) continue;
    Node folded = Folded(*producer, node);
    if (!target.CanFold(graph, folded)) continue;
    node = std::move(folded);  // It runs in the later place, where all its operands exist.
    producer->outputs.clear();
  }
  std::erase_if(graph.nodes, [](const Node& node) {
    return node.Is<ops::Convolution>() && node.outputs.empty();
  });
}

// The merged node runs in the convolution's place. A slope is taken at a value of the forward pass,
// so that exists there.
void FoldActivations(Graph& graph, const Target& target) {
  const std::vector<int> readers = CountReaders(graph);
  std::vector<int> producers(graph.values.size(), -1);
  for (Node& node : std::exchange(graph.nodes, {})) {
    const ValueId input = node.input(0);
    if (input != kNoValue && producers[input] >= 0) {
      Node& producer = graph.nodes[producers[input]];
      std::optional<Node> folded = WithActivation(producer, node, readers[input]);
      if (!folded) folded = WithSlope(producer, node, readers[input]);
      if (folded && producer.backward == node.backward && target.CanFold(graph, *folded)) {
        producer = std::move(*folded);
        continue;
      }
    }
    if (node.output(0) != kNoValue) {
      producers[node.outputs[0]] = static_cast<int>(graph.nodes.size());
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace doppio
