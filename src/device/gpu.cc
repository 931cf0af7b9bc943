#include "device/gpu.h"

#include "base/module.h"

namespace doppio {

const GpuBackend& LoadGpuBackend() {
  return *static_cast<const GpuBackend*>(LoadModuleSymbol("cuda", "kDoppioGpuBackend"));
}

}  // namespace doppio
