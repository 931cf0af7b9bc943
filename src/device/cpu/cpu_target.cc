#include "device/cpu/cpu_target.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "device/cpu/kernel_registry.h"
#include "device/cpu/lanes.h"
#include "graph/op_type.h"

namespace doppio {
namespace {

bool IsSliced(const Graph& graph, const Node& node) { return SlicesOf({graph, node}) > 1; }

// The entry that says what the passes may ask of a node. Without tuning, and for a View, that is
// nothing.
const KernelEntry& EntryFor(const Node& node, const CpuOptions& options) {
  static constexpr KernelEntry kAllowsNothing;
  if (!options.tuned || node.is_view()) return kAllowsNothing;
  const KernelEntry* tuned = FindKernel(KernelSet::kTuned, node.type());
  return tuned != nullptr ? *tuned : *FindKernel(KernelSet::kPlain, node.type());
}

}  // namespace

CpuTarget::CpuTarget(const CpuOptions& options)
    : options_(options), in_a_lane_(options), threads_(options.threads) {
  if (options.reproducible) options_.threads = kReproducibleParts;
  in_a_lane_.threads = 1;
  for (const OpType* type : OpType::All()) {
    CHECK(type->is_view || FindKernel(KernelSet::kPlain, *type) != nullptr)
        << type->name << " has no plain kernel";
  }
}

bool CpuTarget::CanFuse(const Graph& graph, const Node& fused) const {
  return EntryFor(fused, options_).fuses({{graph, fused}, options_});
}

bool CpuTarget::CanFold(const Graph& graph, const Node& folded) const {
  return EntryFor(folded, options_).folds({{graph, folded}, options_});
}

bool CpuTarget::CanTrim(const Graph& graph, const Node& convolution) const {
  return EntryFor(convolution, options_).trims({{graph, convolution}, options_});
}

Layout CpuTarget::ImageLayout(const Graph& graph, const Node& node) const {
  const bool channels_last = EntryFor(node, options_).channels_last({{graph, node}, options_});
  return channels_last ? Layout::kChannelsLast : Layout::kRowMajor;
}

DataType CpuTarget::ImageType(const Graph& graph, const Node& node) const {
  if (!options_.bf16) return DataType::kFloat;
  const auto is_bf16 = [&](ValueId value) {
    return value != kNoValue && graph.spec(value).type == DataType::kBfloat16;
  };
  const KernelEntry& entry = EntryFor(node, options_);
  const KernelRequest request{{graph, node}, options_};
  const bool bf16 = entry.starts_bf16(request) ||
                    (entry.keeps_bf16(request) && std::ranges::any_of(node.inputs, is_bf16));
  return bf16 ? DataType::kBfloat16 : DataType::kFloat;
}

bool CpuTarget::TakesPitch(const Graph& graph, const Node& node, ValueId operand) const {
  return EntryFor(node, options_).takes_pitch({{graph, node}, options_}, operand);
}

int64_t CpuTarget::LeastSlice(const Graph& graph, const Node& node) const {
  const KernelEntry* tuned = FindKernel(KernelSet::kTuned, node.type());
  const KernelRequest request{{graph, node}, options_};
  if (!options_.tuned || tuned == nullptr || !ReadsChannelsLast(request)) return 0;
  return tuned->least_slice != nullptr ? tuned->least_slice(request) : 1;
}

KernelChoice CpuTarget::ChooseKernel(const Graph& graph, const Node& node) const {
  const Kernel kernel = MakeKernel(graph, node);
  const int64_t floats = IsSliced(graph, node) ? options_.threads * LaneFloats(graph, node, kernel)
                                               : kernel.workspace_floats;
  return {kernel.algorithm, floats * static_cast<int64_t>(sizeof(float))};
}

Kernel CpuTarget::MakeKernel(const Graph& graph, const Node& node) const {
  CHECK(!node.is_view()) << "a View is never a step";
  // oneDNN plans its kernels for the threads of the caller, which need not have opened the device.
  SetLibraryThreads(threads_);
  const KernelRequest request{{graph, node}, IsSliced(graph, node) ? in_a_lane_ : options_};
  const KernelEntry* tuned = options_.tuned ? FindKernel(KernelSet::kTuned, node.type()) : nullptr;
  std::optional<Kernel> kernel = tuned != nullptr ? tuned->make(request) : std::nullopt;
  if (!kernel) kernel = FindKernel(KernelSet::kPlain, node.type())->make(request);
  return std::move(*kernel);
}

}  // namespace doppio
