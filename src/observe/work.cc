#include "observe/work.h"

#include <set>

#include "graph/op_type.h"

namespace doppio {

double FlopsOf(const Graph& graph, const Node& node) {
  return node.type().flops != nullptr ? node.type().flops({graph, node}) : 0;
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
