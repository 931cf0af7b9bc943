#include "device/cuda/cuda_device.h"

// LoadGpuBackend looks this symbol up when it loads the module.
extern "C" const doppio::GpuBackend kDoppioGpuBackend = {
    doppio::cuda::ListGpus,
    [](const doppio::GpuOptions& options) -> std::unique_ptr<doppio::Device> {
      return std::make_unique<doppio::cuda::CudaDevice>(options);
    }};
