#include "device/cpu/simd/dispatch.h"

namespace doppio::simd {

namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}
namespace avx512_bf16 {
extern const Kernels kKernels;
}

std::vector<const Kernels*> SupportedKernels() {
  std::vector<const Kernels*> kernels;
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    kernels.push_back(&avx512::kKernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    kernels.push_back(&avx2::kKernels);
  }
  kernels.push_back(&baseline::kKernels);
  return kernels;
}

const Kernels* Bf16KernelsFor(const Kernels& floats) {
  const bool supported = &floats == &avx512::kKernels && __builtin_cpu_supports("avx512bf16");
  return supported ? &avx512_bf16::kKernels : nullptr;
}

// Among AMD's cores, VP2INTERSECT came with Zen 5, which has two adders and two FMA units.
bool AddsBesideMultiplying(const Kernels& kernels) {
  return &kernels == &avx512::kKernels && __builtin_cpu_is("amd") &&
         __builtin_cpu_supports("avx512vp2intersect");
}

}  // namespace doppio::simd
