#include "observe/work.h"

#include <set>

namespace doppio {

double FlopsOf(const Graph& graph, const Node& node) {
  const auto flops = [&](ValueId sums, int64_t terms) {
    return 2 * static_cast<double>(graph.spec(sums).count()) * static_cast<double>(terms);
  };
  // Each element on the side that has the weights' first axis meets one filter.
  const auto convolution = [&](ValueId images, ValueId weights) {
    return flops(images, graph.shape(weights).CountFrom(1));
  };
  if (const auto* product = std::get_if<ops::MatMul>(&node.op)) {
    return flops(node.outputs[0], graph.shape(node.inputs[0])[product->transpose_a ? 0 : 1]);
  }
  if (node.Is<ops::Convolution>()) return convolution(node.outputs[0], node.inputs[1]);
  if (node.Is<ops::ConvolutionDataGrad>()) return convolution(node.inputs[0], node.inputs[1]);
  if (node.Is<ops::ConvolutionWeightGrad>()) return convolution(node.inputs[1], node.outputs[0]);
  return 0;
}

double BytesMovedBy(const Graph& graph, const Node& node) {
  std::set<ValueId> operands(node.inputs.begin(), node.inputs.end());
  operands.insert(node.outputs.begin(), node.outputs.end());
  operands.erase(kNoValue);
  int64_t bytes = 0;
  for (const ValueId operand : operands) bytes += graph.spec(operand).bytes();
  return static_cast<double>(bytes);
}

}  // namespace doppio
