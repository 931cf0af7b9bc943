#pragma once

#include <cuda_runtime_api.h>

#include <mutex>

// What all entry points of the runtime have in common.
namespace doppio::sim {

using Lock = std::unique_lock<std::recursive_mutex>;

// One lock guards the whole simulator. Work runs with it held; host functions do not.
Lock LockSimulator();
// The same, for a call of the runtime: rejects one that work or a host function makes.
Lock EnterCall(const char* call);
void SetInsideWork(bool inside);

// Keeps the error for this thread's cudaGetLastError, and returns it.
cudaError_t Fail(cudaError_t error);

}  // namespace doppio::sim
