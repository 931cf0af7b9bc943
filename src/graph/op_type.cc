#include "graph/op_type.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstdlib>

namespace doppio {
namespace {

std::vector<const OpType*>& OpTypes() {
  static std::vector<const OpType*> types;
  return types;
}

}  // namespace

void Op::FailToBe(const OpType& expected) const {
  LOG(FATAL) << "an op of kind " << type_->name << " was taken for " << expected.name;
  std::abort();
}

OpType::OpType(const OpProperties& properties) : OpProperties(properties) {
  OpTypes().push_back(this);
}

const std::vector<const OpType*>& OpType::All() { return OpTypes(); }

std::optional<size_t> OpType::PositionOf(Role role) const {
  const auto* found = std::ranges::find(inputs, role);
  if (found == inputs.end()) return std::nullopt;
  return found - inputs.begin();
}

ValueId InputWithRole(const Node& node, Role role) {
  const std::optional<size_t> position = node.type().PositionOf(role);
  return position ? node.input(*position) : kNoValue;
}

bool HasFusedRelu(const Node& node) {
  return node.type().fused_relu != nullptr && node.type().fused_relu(const_cast<Op&>(node.op));
}

std::vector<TensorSpec> LikeFirstInput(const OperandSpecs& specs) { return {{specs.in(0).shape}}; }

}  // namespace doppio
