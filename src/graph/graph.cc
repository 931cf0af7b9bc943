#include "graph/graph.h"

#include <utility>

#include "graph/op_type.h"

namespace doppio {

void Node::SetInput(size_t index, ValueId value) {
  if (index >= inputs.size()) inputs.resize(index + 1, kNoValue);
  inputs[index] = value;
}

std::string_view Node::name() const { return type().name; }

bool Node::is_view() const { return type().is_view; }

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
