#include <fmt/core.h>

#include "sim/runtime/capture.h"
#include "sim/runtime/counters.h"
#include "sim/runtime/devices.h"
#include "sim/runtime/heap.h"
#include "sim/runtime/scheduler.h"
#include "sim/simulator.h"

namespace doppio::sim {
namespace {

cudaError_t AllocateIn(Space space, void** address, size_t bytes, const char* call) {
  const Lock lock = EnterCall(call);
  if (!HasDevice()) return Fail(cudaErrorNoDevice);
  RejectIfUnsafe(call);
  ++counters.allocations;
  *address = bytes == 0 ? nullptr : Allocate(space, bytes);
  return bytes == 0 || *address != nullptr ? cudaSuccess : Fail(cudaErrorMemoryAllocation);
}

// Freeing waits for the whole device.
cudaError_t FreeIn(Space space, void* address, const char* call) {
  Lock lock = EnterCall(call);
  if (address == nullptr) return cudaSuccess;
  RejectIfUnsafe(call);
  const Allocation* allocation = FindAllocation(address);
  if (allocation == nullptr || allocation->data != address || allocation->space != space) {
    Reject(fmt::format("{}: {} is not a live allocation of that kind", call, address));
  }
  if (HasPendingCopy(address)) Reject(fmt::format("{}: a copy of it is pending", call));
  ++counters.allocations;
  ++counters.synchronisations;
  for (const Mark& end : EndsOfDevice()) Block(end, lock);
  Release(*allocation);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** address, size_t size) {
  return AllocateIn(Space::kDevice, address, size, __func__);
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned flags) {
  if (flags & ~(cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined)) {
    return Fail(cudaErrorInvalidValue);
  }
  return AllocateIn(Space::kPinned, address, size, __func__);
}

cudaError_t cudaFree(void* address) { return FreeIn(Space::kDevice, address, __func__); }

cudaError_t cudaFreeHost(void* address) { return FreeIn(Space::kPinned, address, __func__); }

}  // extern "C"
}  // namespace doppio::sim
