#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "device/cuda/reals.h"
#include "device/device.h"
#include "device/operands.h"

// A kernel for every op, fused operands included, in either layout.
namespace doppio::cuda {

class Context;

// A Program's flags on the device. They stay set, and the host reads them when it next waits.
struct Status {
  int32_t has_bad_label = 0;
  int32_t step = 0;  // That met the label.
  float label = 0;
  int32_t diverged = 0;  // It gates the updates that were queued before the host knew.
};

// Every pointer is to device memory, apart from `failure_flag`.
struct Operands : OperandAddresses {
  cudaStream_t stream = nullptr;
  int step = 0;
  const StepState* state = nullptr;
  Status* status = nullptr;
  const volatile int32_t* failure_flag =
      nullptr;  // Once it is set, no sum over ranks can be trusted.
  const std::byte* table = nullptr;
  OperandSpecs specs;

  // For the operands that CudaTarget::ImageType may make bfloat16.
  Reals reals_in(size_t index) const {
    return RealsAt(in_place<std::byte>(index), specs.node.input(index));
  }
  Reals reals_out(size_t index = 0) const {
    return RealsAt(out<std::byte>(index), specs.node.output(index));
  }

 private:
  Reals RealsAt(std::byte* address, ValueId value) const {
    return value == kNoValue ? Reals() : Reals(address, specs.graph.spec(value).type);
  }
};

struct KernelRequest : OperandSpecs {
  Context& context;
};

struct Kernel {
  // It neither allocates nor waits, so that it can be captured in a graph.
  std::function<void(const Operands&)> enqueue;
  int64_t workspace_floats = 0;
  std::string algorithm = "cuda";
  std::vector<std::byte> table;  // Uploaded once, for Operands::table.
};

// Applied to each element in this order. Any operand may be absent.
struct Epilogue {
  const float* bias = nullptr;  // For the middle of the extents.
  Reals addend;
  Reals gate;
  bool relu = false;
};

// What the libraries' ops need of our kernels.
void EnqueueEpilogue(cudaStream_t stream, const Extents& extents, const Epilogue& epilogue,
                     Reals y);
// Copies between two layouts or types of one shape.
void EnqueueConversion(cudaStream_t stream, const TensorSpec& from, Reals source,
                       const TensorSpec& to, Reals target);
// Makes the loss NaN once a label has been bad, so that no rank applies that step or a later one.
void EnqueueLabelGate(cudaStream_t stream, const Status* status, float* loss);

// products.cc
Kernel MakeKernel(const ops::MatMul& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Convolution& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ConvolutionDataGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ConvolutionWeightGrad& op, const KernelRequest& request);

// host_kernel.cc
Kernel MakeKernel(const ops::Host& op, const KernelRequest& request);

// kernels/movement.cc
Kernel MakeKernel(const ops::Copy& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Fill& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Transform& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Concat& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Slice& op, const KernelRequest& request);

// kernels/elementwise.cc
Kernel MakeKernel(const ops::Relu& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ReluGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Sum& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Product& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Max& op, const KernelRequest& request);
Kernel MakeKernel(const ops::MaxGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Dropout& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Affine& op, const KernelRequest& request);

// kernels/activations.cc
Kernel MakeKernel(const ops::PRelu& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Activation& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ActivationGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::LstmCell& op, const KernelRequest& request);
Kernel MakeKernel(const ops::LstmCellGrad& op, const KernelRequest& request);

// kernels/selection.cc
Kernel MakeKernel(const ops::Permute& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Gather& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Scatter& op, const KernelRequest& request);
Kernel MakeKernel(const ops::TopK& op, const KernelRequest& request);
Kernel MakeKernel(const ops::PickInWindow& op, const KernelRequest& request);

// kernels/images.cc
Kernel MakeKernel(const ops::Pool& op, const KernelRequest& request);
Kernel MakeKernel(const ops::PoolGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Lrn& op, const KernelRequest& request);
Kernel MakeKernel(const ops::LrnGrad& op, const KernelRequest& request);

// kernels/normalization.cc
Kernel MakeKernel(const ops::SumAround& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SumOfSquares& op, const KernelRequest& request);
Kernel MakeKernel(const ops::BatchStatistics& op, const KernelRequest& request);
Kernel MakeKernel(const ops::StoredStatistics& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Normalize& op, const KernelRequest& request);
Kernel MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request);

// kernels/scores.cc
Kernel MakeKernel(const ops::Softmax& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SoftmaxGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SoftmaxLoss& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SoftmaxLossGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ScoreLoss& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ScoreLossGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Accuracy& op, const KernelRequest& request);

// kernels/update.cc
Kernel MakeKernel(const ops::ShardShare& op, const KernelRequest& request);
Kernel MakeKernel(const ops::AddShard& op, const KernelRequest& request);
Kernel MakeKernel(const ops::GradientNorm& op, const KernelRequest& request);
Kernel MakeKernel(const ops::RunningSumUpdate& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SolverUpdate& op, const KernelRequest& request);

}  // namespace doppio::cuda
