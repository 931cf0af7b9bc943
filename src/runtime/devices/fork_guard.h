#pragma once

#include <memory>

#include "device/device.h"

namespace doppio {

// Wraps a device that a fork of this process cannot use: a GPU, or the CPU of one of several ranks,
// whose gradients lie in memory that the ranks share. In a fork it throws Error where the device
// would hang or disturb the parent, and it is never destroyed. A CPU's weights can still be read
// and written there.
std::unique_ptr<Device> GuardAgainstForks(std::unique_ptr<Device> device, bool is_gpu);

// Call it before any use of a GPU. Throws Error in a fork of a process that has called it.
void RequireGpusOfThisProcess();

}  // namespace doppio
