#include "device/cuda/cuda_target.h"

#include <glog/logging.h>

#include "device/cuda/context.h"

namespace doppio::cuda {

bool CudaTarget::CanFuse(const Graph& /*graph*/, const Node& /*fused*/) const {
  return context_.options().tuned;
}

Layout CudaTarget::ImageLayout(const Graph& /*graph*/, const Node& /*node*/) const {
  return context_.options().tuned ? Layout::kChannelsLast : Layout::kRowMajor;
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
