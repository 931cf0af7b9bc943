#pragma once

#include "device/cpu/simd/kernels.h"

// The families of the instruction set that is being compiled; each has a file of its own.
namespace doppio::simd::DOPPIO_ISA {

void MultiplyPoints(const PointProducts& products);

extern const GemmKernels kGemm;
extern const PairedKernels kPaired;
extern const PackingKernels kPacking;
extern const DepthwiseKernels kDepthwise;
extern const WinogradKernels kWinograd[kWinogradVariants];
extern const PoolKernels kPool;
extern const ResampleKernels kResample;
extern const LayerNormKernels kLayerNorm;
extern const LrnKernels kLrn;
extern const ChannelKernels kChannels;
extern const ElementwiseKernels kElementwise;
extern const ActivationKernels kActivations;
extern const SoftmaxKernels kSoftmax;
extern const UpdateKernels kUpdate;
extern const Kernels kKernels;

}  // namespace doppio::simd::DOPPIO_ISA
