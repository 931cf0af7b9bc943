#include "device/cpu/simd/dispatch.h"

namespace doppio::simd {

std::vector<const Kernels*> SupportedKernels() { return {&baseline::kKernels}; }

}  // namespace doppio::simd
