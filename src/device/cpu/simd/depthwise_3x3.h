#pragma once

#include "device/cpu/simd/kernels.h"

// The DepthwiseKernels for a window of 3x3 with neither stride nor dilation.
namespace doppio::simd::DOPPIO_ISA {

void Convolve3x3(const Depthwise& d, int64_t begin, int64_t end, const void* source,
                 const float* filters, const Epilogue& epilogue, Rows result);
void AddFilterGradients3x3(const Depthwise& d, int64_t begin, int64_t end, const void* x, Rows dy,
                           float* sums);

}  // namespace doppio::simd::DOPPIO_ISA
