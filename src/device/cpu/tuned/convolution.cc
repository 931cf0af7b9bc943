// Picks the algorithm of each convolution op.

#include "device/cpu/tuned/convolution.h"

#include <limits>

#include "device/cpu/tuned/kernels.h"

namespace doppio::tuned {
namespace {

bool UsesOneDnn(int64_t groups, const CpuOptions& options) {
  return groups > 1 || options.convolution == ConvolutionAlgorithm::kOneDnn;
}

bool Suits(const simd::WinogradKernels& variant, const WindowAxis& axis) {
  return axis.size == variant.taps && axis.stride == 1 && axis.dilation == 1;
}

std::optional<Kernel> Choose(const KernelRequest& request) {
  const ConvolutionProblem problem = ConvolutionProblemOf(request);
  if (!problem.channels_last) return std::nullopt;
  const CpuOptions& options = request.options;
  if (UsesOneDnn(problem.groups, options)) return OneDnnConvolution(problem);
  if (options.convolution == ConvolutionAlgorithm::kGemm) return GemmConvolution(problem, options);

  const simd::WinogradKernels* best = nullptr;
  double least = options.convolution == ConvolutionAlgorithm::kWinograd
                     ? std::numeric_limits<double>::infinity()
                     : GemmCost(problem, request.simd());
  for (const simd::WinogradKernels& variant : request.simd().winograd) {
    if (!Suits(variant, problem.window.rows) || !Suits(variant, problem.window.columns)) continue;
    if (const double cost = WinogradCost(problem, request.simd(), variant); cost < least) {
      least = cost;
      best = &variant;
    }
  }
  return best != nullptr ? WinogradConvolution(problem, options, *best)
                         : GemmConvolution(problem, options);
}

}  // namespace

std::optional<Kernel> MakeKernel(const ops::Convolution& /*op*/, const KernelRequest& request) {
  return Choose(request);
}

std::optional<Kernel> MakeKernel(const ops::ConvolutionDataGrad& /*op*/,
                                 const KernelRequest& request) {
  return Choose(request);
}

std::optional<Kernel> MakeKernel(const ops::ConvolutionWeightGrad& /*op*/,
                                 const KernelRequest& request) {
  return Choose(request);
}

bool HasEpilogue(const ops::ConvolutionDataGrad& op, const KernelRequest& request) {
  return !UsesOneDnn(op.groups, request.options);
}

}  // namespace doppio::tuned
