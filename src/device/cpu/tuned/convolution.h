#pragma once

#include <algorithm>

#include "device/convolution_problem.h"
#include "device/cpu/kernel.h"
#include "device/cpu/tuned/images.h"

// The algorithms for channels-last convolution. Costs are rough cycles on one core, which serve
// only to compare algorithms.
namespace doppio::tuned {

// What a kernel applies to its result; not for the weights' gradient.
inline simd::Epilogue EpilogueOf(const ConvolutionProblem& problem, const Operands& m) {
  return problem.pass == ConvolutionProblem::Pass::kForward
             ? simd::Epilogue{.bias = m.in(2), .relu = problem.relu}
             : GradientEpilogue(m);
}

// How threads share a product: each takes some pixels or tiles, and some output channels. Wide
// layers go by channel, which spares each thread the others' weights and partial gradients.
class WorkSplit {
 public:
  WorkSplit(int threads, int64_t pixels, int64_t channels, int64_t panel_width)
      : pixels_(pixels), channels_(channels), panel_width_(panel_width) {
    constexpr int64_t kLeastChannels = 128;
    for (int parts = 2; parts <= threads; ++parts) {
      if (threads % parts == 0 && channels >= parts * kLeastChannels) channel_parts_ = parts;
    }
    pixel_parts_ = static_cast<int>(std::min<int64_t>(threads / channel_parts_, pixels));
  }

  int parts() const { return pixel_parts_ * channel_parts_; }
  int pixel_parts() const { return pixel_parts_; }
  int64_t most_pixels() const { return CeilDiv(pixels_, pixel_parts_); }
  int64_t most_channels() const {
    return CeilDiv(CeilDiv(channels_, panel_width_), channel_parts_) * panel_width_;
  }

  // Calls body(part, pixels, channels) on each thread. Channels start at a panel.
  template <typename Body>
  void Run(const Body& body) const {
    ForEachPart(parts(), [&](int part) {
      body(part, ShareOf(pixels_, pixel_parts_, part / channel_parts_),
           ShareOf(channels_, channel_parts_, part % channel_parts_, panel_width_));
    });
  }

 private:
  int64_t pixels_;
  int64_t channels_;
  int64_t panel_width_;
  int pixel_parts_ = 1;
  int channel_parts_ = 1;
};

// Adds `parts` arrays of `count` floats, `step` apart, into the first.
inline void AddParts(const simd::Kernels& simd, float* first, int64_t count, int parts,
                     int64_t step) {
  for (int part = 1; part < parts; ++part) {
    simd.elementwise.combine(count, first, 1, first + part * step, 1, false, first);
  }
}

// Any convolution; it has no epilogue for the data's gradient.
Kernel OneDnnConvolution(const ConvolutionProblem& problem);

// Blocks of patches times packed weights. Requires: one group.
double GemmCost(const ConvolutionProblem& problem, const simd::Kernels& simd);
Kernel GemmConvolution(const ConvolutionProblem& problem, const CpuOptions& options);

// Requires: one group, a square kernel of the variant's size, no stride and no dilation.
double WinogradCost(const ConvolutionProblem& problem, const simd::Kernels& simd,
                    const simd::WinogradKernels& variant);
Kernel WinogradConvolution(const ConvolutionProblem& problem, const CpuOptions& options,
                           const simd::WinogradKernels& variant);

}  // namespace doppio::tuned
