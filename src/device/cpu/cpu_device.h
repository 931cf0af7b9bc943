#pragma once

#include <memory>

#include "device/cpu/cpu_options.h"
#include "device/device.h"

namespace doppio {

std::unique_ptr<Device> MakeCpuDevice(const CpuOptions& options);

}  // namespace doppio
