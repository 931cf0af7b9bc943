#include "device/cuda/cuda_target.h"

#include <glog/logging.h>

#include <algorithm>

#include "device/cuda/context.h"

namespace doppio::cuda {
namespace {

bool HasKernelFor(const Node& fused) {
  if (const auto* pool = std::get_if<ops::Pool>(&fused.op)) return !pool->relu;
  if (const auto* gradient = std::get_if<ops::NormalizeGrad>(&fused.op)) {
    return !gradient->relu && fused.input(ops::NormalizeGrad::kAddend) == kNoValue;
  }
  if (fused.Is<ops::LrnGrad>()) return fused.inputs.size() <= 2;
  return !fused.Is<ops::Convolution, ops::ConvolutionWeightGrad>() || fused.outputs.size() == 1;
}

}  // namespace

bool CudaTarget::CanFuse(const Graph& /*graph*/, const Node& fused) const {
  return context_.options().tuned && HasKernelFor(fused);
}

Layout CudaTarget::ImageLayout(const Graph& /*graph*/, const Node& /*node*/) const {
  return context_.options().tuned ? Layout::kChannelsLast : Layout::kRowMajor;
}

// Only convolutions round floats, so data that is a target or a mask stays exact. Their weights
// stay floats too: a pass converts them anyway, to change their layout.
DataType CudaTarget::ImageType(const Graph& graph, const Node& node) const {
  const auto is_bf16 = [&](ValueId value) {
    return value == kNoValue || graph.spec(value).type == DataType::kBfloat16;
  };
  bool bf16 = false;
  if (node.Is<ops::Convolution, ops::ConvolutionDataGrad>()) {
    bf16 = context_.options().bf16;
  } else if (node.Is<ops::Sum, ops::Concat>()) {
    bf16 = std::ranges::all_of(node.inputs, is_bf16);
  } else if (node.Is<ops::Relu, ops::Pool, ops::Lrn, ops::Slice, ops::Dropout, ops::Affine,
                     ops::BatchStatistics, ops::Normalize>()) {
    bf16 = is_bf16(node.inputs[0]);
  }
  return bf16 ? DataType::kBfloat16 : DataType::kFloat;
}

KernelChoice CudaTarget::ChooseKernel(const Graph& graph, const Node& node) const {
  const Kernel kernel = KernelFor(graph, node);
  return {kernel.algorithm, kernel.workspace_floats * static_cast<int64_t>(sizeof(float))};
}

Kernel CudaTarget::KernelFor(const Graph& graph, const Node& node) const {
  const auto make = [&]<typename Kind>(const Kind& op) -> Kernel {
    if constexpr (std::is_same_v<Kind, ops::View>) {
      LOG(FATAL) << "a View is never a step";
      return {};
    } else {
      return MakeKernel(op, {{graph, node}, context_});
    }
  };
  return std::visit(make, node.op);
}

}  // namespace doppio::cuda
