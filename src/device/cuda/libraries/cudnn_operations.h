#pragma once

#include <vector>

#include "device/cuda/libraries/cudnn_convolution.h"
#include "device/cuda/libraries/cudnn_descriptor.h"

// A convolution in the terms of cuDNN's backend API. Nothing here needs a device.
namespace doppio::cuda {

// The convolution, then the bias and the ReLU if the problem has them.
std::vector<CudnnDescriptor> DescribeOperations(const ConvolutionProblem& problem);

// The variant pack that binds the tensors of those operations to addresses.
CudnnDescriptor DescribeMemory(const ConvolutionMemory& memory, bool with_bias);

}  // namespace doppio::cuda
