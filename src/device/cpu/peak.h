#pragma once

#include "device/cpu/simd/kernels.h"
#include "device/device.h"

namespace doppio {

// Times multiply-adds on registers, and a copy of more memory than the caches hold, on all threads
// at once.
PeakRates MeasureCpuPeak(const simd::Kernels& kernels, int threads);

}  // namespace doppio
