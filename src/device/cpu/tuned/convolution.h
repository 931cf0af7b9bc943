#pragma once

#include <algorithm>
#include <vector>

#include "device/convolution_problem.h"
#include "device/cpu/kernel.h"
#include "device/cpu/tuned/images.h"

// The algorithms for channels-last convolution. Costs are rough cycles on one core, which serve
// only to compare algorithms.
namespace doppio::tuned {

using Pass = ConvolutionProblem::Pass;

// One pass of one group, in the terms of the forward pass.
struct ConvolutionTask {
  Pass pass = Pass::kForward;
  Shape x;
  Shape y;
  Window window;
  int64_t x_step = 0;
  int64_t y_step = 0;
  int64_t slices = 1;                     // How often the task runs on the same weights.
  const simd::Kernels* simd = nullptr;    // The kernels for the type of the images.
  const simd::Kernels* floats = nullptr;  // The kernels for floats, whatever that type is.
  int threads = 1;

  // The data's gradient goes from y to x.
  bool backward() const { return pass == Pass::kDataGradient; }
  const Shape& source() const { return backward() ? y : x; }
  const Shape& result() const { return backward() ? x : y; }
  int64_t source_step() const { return backward() ? y_step : x_step; }
  int64_t result_step() const { return backward() ? x_step : y_step; }
  int64_t taps() const { return window.rows.size * window.columns.size; }
  int64_t word_elements() const { return 4 / simd->element_bytes; }
};

// Ends the epilogue with any function but the plain ReLU, or with its slope. Inlined, the functions
// would crowd the sums out of the registers, so an algorithm calls this on each block that it has
// just stored.
struct ActivationTail {
  const simd::ActivationKernels* kernels = nullptr;  // Null if there is no function.
  simd::Function function;
  Images y;   // Where the function's values go.
  Images at;  // If this is set instead, the result is multiplied by the slope there.

  explicit operator bool() const { return kernels != nullptr; }

  // Takes `pixels.size()` pixels from `pixels.begin` on, `stride` apart.
  void Apply(const Images& result, Share pixels, Share channels, int64_t stride = 1) const;
};

// The weights' gradient reads both images and writes `weights` and `bias_gradient`.
struct ConvolutionOperands {
  Images source;
  Images result;
  float* weights = nullptr;
  float* bias_gradient = nullptr;
  simd::Epilogue epilogue;
  ActivationTail tail;
  float* workspace = nullptr;  // It is kept from the first slice to the last.
  bool first_slice = true;
  bool last_slice = true;
  std::span<const Upcoming> upcoming{};
  const float* packed = nullptr;  // If set, it holds what the algorithm's Packing makes.
};

struct Algorithm {
  std::function<void(const ConvolutionOperands&)> run;
  int64_t workspace_floats = 0;
  std::string name;
  Packing packing{};
};

// A runner whose packed weights can be kept has packed_layout, packed_floats and PackAll.
template <typename Runner>
Algorithm AlgorithmOf(Runner runner, std::string name) {
  const int64_t floats = RoundUp(runner.workspace_floats(), 16);
  if constexpr (requires { runner.packed_layout(); }) {
    const auto shared = std::make_shared<const Runner>(std::move(runner));
    return {[shared](const ConvolutionOperands& m) { (*shared)(m); },
            floats,
            std::move(name),
            {shared->packed_layout(), RoundUp(shared->packed_floats(), 16),
             std::bind_front(&Runner::PackAll, shared)}};
  } else {
    return {std::move(runner), floats, std::move(name)};
  }
}

// Returns the first `count` multiples of `step`, from 0.
inline std::vector<int64_t> EvenlySpaced(int64_t count, int64_t step) {
  std::vector<int64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
  return offsets;
}

// oneDNN takes any convolution on dense images of floats, but no epilogue other than a bias.
Kernel OneDnnConvolution(const ConvolutionProblem& problem);

// These multiply the patches, which are read where they lie, by packed weights.
double GemmCost(const ConvolutionTask& task);
Algorithm GemmConvolution(const ConvolutionTask& task);
Algorithm GemmWeightGradient(const ConvolutionTask& task);

// This one unrolls the patches, and multiplies them by the weights where those lie. It beats the
// two above where SuitsIm2col says so, and requires that.
bool SuitsIm2col(const ConvolutionTask& task);
Algorithm Im2colConvolution(const ConvolutionTask& task);

// These trade a third of the multiplications for additions, and pay only on a CPU with adders to
// spare. Requires: floats, and a 1x1 kernel without padding.
bool PairedPays(const ConvolutionTask& task);
Algorithm PairedConvolution(const ConvolutionTask& task);

// Requires: a square kernel of the variant's size, no stride and no dilation.
double WinogradCost(const ConvolutionTask& task, const simd::WinogradKernels& variant);
Algorithm WinogradConvolution(const ConvolutionTask& task, const simd::WinogradKernels& variant);

// A convolution with a stride, as `inner` computes it for the task WithoutStride. The last two
// require that it splits.
bool SplitsIntoPhases(const ConvolutionTask& task);
ConvolutionTask WithoutStride(const ConvolutionTask& task);
Algorithm PhaseConvolution(const ConvolutionTask& task, Algorithm inner);

// Here the task covers all groups. Requires: each has one channel and one filter.
Algorithm DepthwiseConvolution(const ConvolutionTask& task);

}  // namespace doppio::tuned
