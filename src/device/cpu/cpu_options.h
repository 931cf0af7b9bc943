#pragma once

#include <string>
#include <string_view>

#include "device/cpu/simd/kernels.h"

namespace doppio {

struct ConvolutionAlgorithm {
  enum class Kind { kAuto, kOneDnn, kGemm, kWinograd };
  Kind kind = Kind::kAuto;
  int winograd_tile = 0;  // 0 for the best.
};

// Such as "winograd4x4".
std::string WinogradName(int tile);

// The value of --conv. Throws Error.
ConvolutionAlgorithm ParseConvolutionAlgorithm(std::string_view name);

// The fastest vector kernels that this CPU runs, or those that DOPPIO_ISA names. Throws Error.
const simd::Kernels& DefaultVectorKernels();
// Whether they have a form for bfloat16 that this CPU runs.
bool CpuMultipliesBf16();

struct CpuOptions {
  int threads = 1;
  bool tuned = true;  // Else every op runs its plain kernel.
  // Used wherever it can be; the cost model decides elsewhere.
  ConvolutionAlgorithm convolution;
  const simd::Kernels* vector_kernels = &DefaultVectorKernels();
  bool bf16 = false;  // Keep images in bfloat16. Requires: those kernels have a form for it.
  // What a slice of the batch may take in one step, for each thread; 0 for no slices.
  int64_t slice_bytes = 2 << 20;
};

}  // namespace doppio
