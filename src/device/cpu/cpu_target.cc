#include "device/cpu/cpu_target.h"

#include <glog/logging.h>

#include <algorithm>

#include "device/cpu/lanes.h"
#include "device/cpu/plain/kernels.h"
#include "device/cpu/tuned/kernels.h"

namespace doppio {
namespace {

bool IsConvolution(const Node& node) {
  return node.Is<ops::Convolution, ops::ConvolutionDataGrad, ops::ConvolutionWeightGrad>();
}

bool ReadsChannelsLast(const Graph& graph, const Node& node) {
  return node.input(0) != kNoValue && graph.spec(node.inputs[0]).layout == Layout::kChannelsLast;
}

bool IsSliced(const Graph& graph, const Node& node) { return SlicesOf({graph, node}) > 1; }

template <typename... Kinds>
bool IsAlongChannels(const Node& node) {
  const auto along = [](const auto* op) {
    if constexpr (requires { op->axes; }) return op != nullptr && op->axis == 1 && op->axes == 1;
    return op != nullptr && op->axis == 1;
  };
  return (along(std::get_if<Kinds>(&node.op)) || ...);
}

}  // namespace

bool CpuTarget::IsOwnConvolution(const Graph& graph, const Node& node) const {
  return IsConvolution(node) && tuned::IsOwnConvolution({{graph, node}, options_});
}

bool CpuTarget::CanFuse(const Graph& graph, const Node& fused) const {
  if (!options_.tuned) return false;
  if (fused.Is<ops::ConvolutionDataGrad, ops::ConvolutionWeightGrad>()) {
    return IsOwnConvolution(graph, fused);
  }
  if (fused.Is<ops::Pool>()) return ImageLayout(graph, fused) == Layout::kChannelsLast;
  return !fused.Is<ops::PoolGrad, ops::LrnGrad, ops::NormalizeGrad>() ||
         ReadsChannelsLast(graph, fused);
}

Layout CpuTarget::ImageLayout(const Graph& graph, const Node& node) const {
  // The vector kernels name a maximum's position with a byte.
  const bool huge_max_pool = node.Is<ops::Pool>() && node.output(1) != kNoValue &&
                             graph.spec(node.outputs[1]).type != DataType::kByte;
  return options_.tuned && !huge_max_pool ? Layout::kChannelsLast : Layout::kRowMajor;
}

DataType CpuTarget::ImageType(const Graph& graph, const Node& node) const {
  if (!options_.bf16) return DataType::kFloat;
  const auto is_bf16 = [&](ValueId value) {
    return value != kNoValue && graph.spec(value).type == DataType::kBfloat16;
  };
  // Our convolutions start it, and what has a kernel for it goes on with it. Those of oneDNN stay
  // with floats: in bfloat16, its version 2.6 gives NaN for some kernels wider than the image.
  const bool follows = node.Is<ops::Pool, ops::Lrn, ops::BatchStatistics, ops::Normalize, ops::Relu,
                               ops::Sum, ops::Concat, ops::Slice>() ||
                       IsAlongChannels<ops::Affine>(node);
  const bool bf16 =
      IsOwnConvolution(graph, node) || (follows && std::ranges::any_of(node.inputs, is_bf16));
  return bf16 ? DataType::kBfloat16 : DataType::kFloat;
}

bool CpuTarget::TakesPitch(const Graph& graph, const Node& node, ValueId operand) const {
  if (!options_.tuned) return false;
  if (IsAlongChannels<ops::Concat, ops::Slice, ops::Affine, ops::SumAround>(node)) return true;
  if (IsConvolution(node) && !IsOwnConvolution(graph, node)) return false;
  // An epilogue's operands share the result's offsets, so all three stay dense.
  if (node.Is<ops::ConvolutionDataGrad, ops::PoolGrad>()) {
    return operand == node.inputs[0] && std::ranges::count(node.inputs, operand) == 1;
  }
  return node.Is<ops::Convolution, ops::ConvolutionWeightGrad, ops::Pool, ops::BatchStatistics,
                 ops::Normalize, ops::NormalizeGrad>();
}

int64_t CpuTarget::LeastSlice(const Graph& graph, const Node& node) const {
  if (!options_.tuned || !ReadsChannelsLast(graph, node)) return 0;
  if (IsOwnConvolution(graph, node)) {
    return tuned::LeastConvolutionSlice({{graph, node}, options_});
  }
  const bool by_sample = node.Is<ops::Pool, ops::PoolGrad, ops::Lrn, ops::LrnGrad, ops::Relu,
                                 ops::ReluGrad, ops::Sum, ops::Normalize>();
  return by_sample ? 1 : 0;
}

KernelChoice CpuTarget::ChooseKernel(const Graph& graph, const Node& node) const {
  const Kernel kernel = MakeKernel(graph, node);
  const int64_t floats = IsSliced(graph, node) ? options_.threads * LaneFloats(graph, node, kernel)
                                               : kernel.workspace_floats;
  return {kernel.algorithm, floats * static_cast<int64_t>(sizeof(float))};
}

Kernel CpuTarget::MakeKernel(const Graph& graph, const Node& node) const {
  const KernelRequest request{{graph, node}, IsSliced(graph, node) ? in_a_lane_ : options_};
  const auto make = [&]<typename Kind>(const Kind& op) -> Kernel {
    if constexpr (std::is_same_v<Kind, ops::View>) {
      LOG(FATAL) << "a View is never a step";
      return {};
    } else {
      if constexpr (requires { tuned::MakeKernel(op, request); }) {
        if (options_.tuned) {
          if (std::optional<Kernel> kernel = tuned::MakeKernel(op, request)) return *kernel;
        }
      }
      return plain::MakeKernel(op, request);
    }
  };
  return std::visit(make, node.op);
}

}  // namespace doppio
