#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace doppio::sim {

// The value of an environment variable that holds a count.
uint64_t NumberFromEnvironment(const char* name, uint64_t fallback);

// The calling thread's device, numbered among the visible ones.
int& CurrentDevice();
bool HasDevice();
size_t DeviceCapacity();

}  // namespace doppio::sim
