#include "device/cpu/simd/dispatch.h"

namespace doppio::simd {

std::vector<const Kernels*> SupportedKernels() { return {&baseline::kKernels}; }

const Kernels* Bf16KernelsFor(const Kernels& /*floats*/) { return nullptr; }

bool AddsBesideMultiplying(const Kernels& /*kernels*/) { return false; }

}  // namespace doppio::simd
