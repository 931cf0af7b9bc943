#include "device/cpu/kernel_registry.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <unordered_map>

namespace doppio {
namespace {

std::unordered_map<const OpType*, KernelEntry>& EntriesOf(KernelSet set) {
  static std::array<std::unordered_map<const OpType*, KernelEntry>, 2> sets;
  return sets.at(static_cast<size_t>(set));
}

}  // namespace

bool ReadsChannelsLast(const KernelRequest& request) {
  return request.node.input(0) != kNoValue && request.in(0).layout == Layout::kChannelsLast;
}

bool FirstInputOnly(const KernelRequest& request, ValueId operand) {
  const std::vector<ValueId>& inputs = request.node.inputs;
  return operand == inputs[0] && std::ranges::count(inputs, operand) == 1;
}

bool RegisterKernel(KernelSet set, const OpType& type, const KernelEntry& entry) {
  // Only the type's address is used, since it may not have been constructed yet.
  CHECK(EntriesOf(set).emplace(&type, entry).second) << "an op has two kernels in one set";
  return true;
}

const KernelEntry* FindKernel(KernelSet set, const OpType& type) {
  const auto& entries = EntriesOf(set);
  const auto found = entries.find(&type);
  return found == entries.end() ? nullptr : &found->second;
}

}  // namespace doppio
