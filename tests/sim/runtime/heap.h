#pragma once

#include <cstddef>

// Device and pinned memory. Callers hold the simulator's lock.
namespace doppio::sim {

enum class Space { kDevice, kPinned };

struct Allocation {
  Space space;
  int device;
  std::byte* data;
  size_t bytes;

  // Requires: `address` lies within the allocation.
  bool Holds(const void* address, size_t count) const {
    return count <= static_cast<size_t>(data + bytes - static_cast<const std::byte*>(address));
  }
};

// Memory full of NaNs, on the current device; null if there is not enough.
void* Allocate(Space space, size_t bytes);
void Release(const Allocation& allocation);
// The allocation in which that byte lies; null for pageable memory.
const Allocation* FindAllocation(const void* address);

// Device memory is accessible only while it is open. Cheap when nothing changes.
void SetDeviceMemoryOpen(bool open);

}  // namespace doppio::sim
