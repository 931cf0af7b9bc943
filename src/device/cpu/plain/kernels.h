#pragma once

#include "device/cpu/kernel.h"

// A simple kernel for every op: the oracle for the tuned ones, and the whole of the plain Plan.
// They take no fused operands. Convolution, pooling, LRN and normalisation need row-major images;
// the rest take either layout.
namespace doppio::plain {

// movement.cc
Kernel MakeKernel(const ops::Copy& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Fill& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Transform& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Concat& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Slice& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Host& op, const KernelRequest& request);

// elementwise.cc
Kernel MakeKernel(const ops::Relu& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ReluGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Sum& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Product& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Max& op, const KernelRequest& request);
Kernel MakeKernel(const ops::MaxGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Dropout& op, const KernelRequest& request);

// activations.cc
Kernel MakeKernel(const ops::PRelu& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Activation& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ActivationGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::LstmCell& op, const KernelRequest& request);
Kernel MakeKernel(const ops::LstmCellGrad& op, const KernelRequest& request);

// selection.cc
Kernel MakeKernel(const ops::Permute& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Gather& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Scatter& op, const KernelRequest& request);
Kernel MakeKernel(const ops::TopK& op, const KernelRequest& request);
Kernel MakeKernel(const ops::PickInWindow& op, const KernelRequest& request);

// broadcast.cc
Kernel MakeKernel(const ops::Affine& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SumAround& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SumOfSquares& op, const KernelRequest& request);

// products.cc
Kernel MakeKernel(const ops::MatMul& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Convolution& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ConvolutionDataGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ConvolutionWeightGrad& op, const KernelRequest& request);

// pooling.cc
Kernel MakeKernel(const ops::Pool& op, const KernelRequest& request);
Kernel MakeKernel(const ops::PoolGrad& op, const KernelRequest& request);

// lrn.cc
Kernel MakeKernel(const ops::Lrn& op, const KernelRequest& request);
Kernel MakeKernel(const ops::LrnGrad& op, const KernelRequest& request);

// normalization.cc
Kernel MakeKernel(const ops::BatchStatistics& op, const KernelRequest& request);
Kernel MakeKernel(const ops::StoredStatistics& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Normalize& op, const KernelRequest& request);
Kernel MakeKernel(const ops::NormalizeGrad& op, const KernelRequest& request);

// scores.cc
Kernel MakeKernel(const ops::Softmax& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SoftmaxGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SoftmaxLoss& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SoftmaxLossGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ScoreLoss& op, const KernelRequest& request);
Kernel MakeKernel(const ops::ScoreLossGrad& op, const KernelRequest& request);
Kernel MakeKernel(const ops::Accuracy& op, const KernelRequest& request);

// update.cc; these serve the tuned Plan too
Kernel MakeKernel(const ops::ShardShare& op, const KernelRequest& request);
Kernel MakeKernel(const ops::AddShard& op, const KernelRequest& request);
Kernel MakeKernel(const ops::GradientNorm& op, const KernelRequest& request);
Kernel MakeKernel(const ops::RunningSumUpdate& op, const KernelRequest& request);
Kernel MakeKernel(const ops::SolverUpdate& op, const KernelRequest& request);

}  // namespace doppio::plain
