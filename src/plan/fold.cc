// BatchNorm with stored statistics is a gain and an offset for each channel, which the convolution
// before it can apply as it stores its result. The weights stay as they are, so nothing goes stale.

#include <utility>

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
    if (normalize->activation) continue;  // That would need a pass of its own anyway.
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

}  // namespace doppio
