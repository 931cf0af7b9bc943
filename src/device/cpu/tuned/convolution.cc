// Picks the algorithm of each convolution op.

#include "device/cpu/tuned/convolution.h"

#include <limits>

#include "device/cpu/tuned/kernels.h"

namespace doppio::tuned {
namespace {

using Pass = ConvolutionProblem::Pass;

bool UsesOneDnn(int64_t groups, const CpuOptions& options) {
  return groups > 1 || options.convolution == ConvolutionAlgorithm::kOneDnn;
}

bool Suits(const simd::WinogradKernels& variant, const WindowAxis& axis) {
  return axis.size == variant.taps && axis.stride == 1 && axis.dilation == 1;
}

std::optional<Kernel> Choose(const ConvolutionProblem& problem, const KernelRequest& request) {
  if (request.in(0).layout != Layout::kChannelsLast) return std::nullopt;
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

std::optional<Kernel> MakeKernel(const ops::Convolution& op, const KernelRequest& request) {
  return Choose({Pass::kForward, request.in(0).shape, request.out().shape, op.window, op.groups,
                 request.node.input(2) != kNoValue, op.relu},
                request);
}

std::optional<Kernel> MakeKernel(const ops::ConvolutionDataGrad& op, const KernelRequest& request) {
  return Choose(
      {Pass::kDataGradient, request.out().shape, request.in(0).shape, op.window, op.groups},
      request);
}

std::optional<Kernel> MakeKernel(const ops::ConvolutionWeightGrad& op,
                                 const KernelRequest& request) {
  return Choose(
      {Pass::kWeightGradient, request.in(0).shape, request.in(1).shape, op.window, op.groups},
      request);
}

bool HasEpilogue(const ops::ConvolutionDataGrad& op, const KernelRequest& request) {
  return !UsesOneDnn(op.groups, request.options);
}

}  // namespace doppio::tuned
