#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/graph.h"

namespace doppio {

// The memory of one run of a kernel, on any device. An absent operand is null.
struct OperandAddresses {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  float* workspace = nullptr;

  template <typename T = float>
  const T* in(size_t index) const {
    return in_place<T>(index);
  }
  // Gives an input for writing, as the ops that update the flat buffers need it.
  template <typename T = float>
  T* in_place(size_t index) const {
    return index < inputs.size() ? reinterpret_cast<T*>(inputs[index]) : nullptr;
  }
  template <typename T = float>
  T* out(size_t index = 0) const {
    return index < outputs.size() ? reinterpret_cast<T*>(outputs[index]) : nullptr;
  }
};

// Resolves a node's operands through address_of(ValueId), into `storage`.
template <typename AddressOf>
OperandAddresses ResolveOperands(const Node& node, std::byte* workspace, AddressOf address_of,
                                 std::vector<std::byte*>& storage) {
  storage.clear();
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *values)
      storage.push_back(value == kNoValue ? nullptr : address_of(value));
  }
  const std::span<std::byte* const> all = storage;
  return {all.first(node.inputs.size()), all.last(node.outputs.size()),
          reinterpret_cast<float*>(workspace)};
}

}  // namespace doppio
