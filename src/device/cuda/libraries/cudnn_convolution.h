#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <string>

#include "device/convolution_problem.h"

namespace doppio::cuda {

// cuDNN on one stream of the current device. It must outlive its convolutions. Throws Error.
class Cudnn {
 public:
  Cudnn(cudaStream_t stream, bool allow_tf32);
  ~Cudnn();

  struct State;
  State& state() const { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

// Device memory, 64-byte aligned. The pass writes one of x, filters and y, and reads the others.
// All have the images' layout and type. With `accumulate`, x is added to.
struct ConvolutionMemory {
  void* x = nullptr;
  void* filters = nullptr;
  void* y = nullptr;
  const void* bias = nullptr;
  void* workspace = nullptr;
};

// An execution plan from cuDNN's heuristics: the first that is deterministic and, unless TF32 is
// allowed, rounds no input; its sums are floats. Equal problems share a plan. Cheap to copy. Throws
// Error.
class CudnnConvolution {
 public:
  CudnnConvolution(const Cudnn& cudnn, const ConvolutionProblem& problem);

  // Whether it applies the bias and the ReLU. If not, it applies neither.
  bool fuses_epilogue() const;
  int64_t workspace_bytes() const;
  // Names the engine, as in "cudnn:28".
  std::string engine_name() const;

  // Neither allocates device memory nor waits, so that it can be captured in a graph.
  void Enqueue(const ConvolutionMemory& memory) const;

 private:
  struct ExecutionPlan;
  std::shared_ptr<const ExecutionPlan> plan_;
};

}  // namespace doppio::cuda
