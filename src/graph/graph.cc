#include "graph/graph.h"

#include <utility>

namespace doppio {

void Node::SetInput(size_t index, ValueId value) {
  if (index >= inputs.size()) inputs.resize(index + 1, kNoValue);
  inputs[index] = value;
}

std::string_view Node::name() const {
  return std::visit([](const auto& kind) { return kind.kName; }, op);
}

ValueId Graph::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::Emit(Node node, TensorSpec output) {
  const ValueId value = AddValue({.spec = std::move(output)});
  node.outputs = {value};
  nodes.push_back(std::move(node));
  return value;
}

}  // namespace doppio
