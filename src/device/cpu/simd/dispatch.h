#pragma once

#include <vector>

#include "device/cpu/simd/kernels.h"

namespace doppio::simd {

// SSE2 on x86-64, NEON on Arm.
namespace baseline {
extern const Kernels kKernels;
}

// The kernels that this CPU can run, the fastest first.
std::vector<const Kernels*> SupportedKernels();

}  // namespace doppio::simd
