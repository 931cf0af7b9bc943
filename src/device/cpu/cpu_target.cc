#include "device/cpu/cpu_target.h"

#include <glog/logging.h>

#include "device/cpu/plain/kernels.h"
#include "device/cpu/tuned/kernels.h"

namespace doppio {

bool CpuTarget::CanFuse(const Graph& graph, const Node& fused) const {
  if (!options_.tuned) return false;
  if (const auto* op = std::get_if<ops::ConvolutionDataGrad>(&fused.op)) {
    return tuned::HasEpilogue(*op, {{graph, fused}, options_});
  }
  return !fused.Is<ops::PoolGrad>() || graph.spec(fused.outputs[0]).layout == Layout::kChannelsLast;
}

Layout CpuTarget::ImageLayout(const Graph& graph, const Node& node) const {
  // The vector kernels name a maximum's position with a byte.
  const bool huge_max_pool = node.Is<ops::Pool>() && node.output(1) != kNoValue &&
                             graph.spec(node.outputs[1]).type != DataType::kByte;
  return options_.tuned && !huge_max_pool ? Layout::kChannelsLast : Layout::kRowMajor;
}

KernelChoice CpuTarget::ChooseKernel(const Graph& graph, const Node& node) const {
  const Kernel kernel = MakeKernel(graph, node);
  return {kernel.algorithm, kernel.workspace_floats * static_cast<int64_t>(sizeof(float))};
}

Kernel CpuTarget::MakeKernel(const Graph& graph, const Node& node) const {
  const KernelRequest request{{graph, node}, options_};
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
