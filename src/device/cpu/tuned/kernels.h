#pragma once

#include <optional>

#include "device/cpu/kernel.h"

// The fast kernels, which take fused operands. One that returns nothing leaves the node, whose
// layout does not suit it, to the plain kernel.
namespace doppio::tuned {

// convolution.cc
std::optional<Kernel> MakeKernel(const ops::Convolution& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::ConvolutionDataGrad& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::ConvolutionWeightGrad& op,
                                 const KernelRequest& request);

// For a node of those three ops. Only our own kernels take a pitch, an addend and a gate, sum the
// bias's gradient, and run in slices.
bool IsOwnConvolution(const KernelRequest& request);
int64_t LeastConvolutionSlice(const KernelRequest& request);

// conversion.cc
std::optional<Kernel> MakeKernel(const ops::Copy& op, const KernelRequest& request);

// onednn.cc
std::optional<Kernel> MakeKernel(const ops::MatMul& op, const KernelRequest& request);

// elementwise.cc
std::optional<Kernel> MakeKernel(const ops::Relu& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::ReluGrad& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::Sum& op, const KernelRequest& request);

// pooling.cc
std::optional<Kernel> MakeKernel(const ops::Pool& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::PoolGrad& op, const KernelRequest& request);

// lrn.cc
std::optional<Kernel> MakeKernel(const ops::Lrn& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::LrnGrad& op, const KernelRequest& request);

// normalization.cc
std::optional<Kernel> MakeKernel(const ops::BatchStatistics& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::Normalize& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::Affine& op, const KernelRequest& request);
std::optional<Kernel> MakeKernel(const ops::SumAround& op, const KernelRequest& request);

}  // namespace doppio::tuned
