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

// The kernels for bfloat16 images that go with those for floats, or null if the CPU has none.
const Kernels* Bf16KernelsFor(const Kernels& floats);

// Whether those kernels can add vectors on this CPU while all its multipliers are busy, and have
// the registers to gain by that.
bool AddsBesideMultiplying(const Kernels& kernels);

}  // namespace doppio::simd
