#pragma once

#include <cstdint>
#include <functional>

#include "device/cuda/libraries/cudnn_convolution.h"
#include "device/cuda/libraries/cudnn_descriptor.h"

namespace doppio::cuda {

// The GPU to plan for: that of a handle or, with none, whichever `describe_device` gives to the
// heuristics' descriptor. The second way needs no GPU.
struct CudnnTarget {
  cudnnHandle_t handle = nullptr;
  std::function<void(CudnnDescriptor& heuristics)> describe_device;
  bool allow_tf32 = false;
};

struct CudnnEngine {
  CudnnDescriptor plan;
  int64_t index = 0;  // cuDNN's number for it among the engines for this kind of graph.
  int64_t workspace_bytes = 0;
  bool fuses_epilogue = false;
};

// The first acceptable engine in the order of cuDNN's heuristics. Throws Error if there is none.
CudnnEngine ChooseEngine(const CudnnTarget& target, const ConvolutionProblem& problem);

}  // namespace doppio::cuda
