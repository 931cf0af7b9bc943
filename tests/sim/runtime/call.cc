#include "sim/runtime/call.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "sim/simulator.h"

namespace doppio::sim {
namespace {

thread_local bool inside_work = false;
thread_local cudaError_t last_error = cudaSuccess;

}  // namespace

Lock LockSimulator() {
  // Never destroyed, like all of our state: static destructors elsewhere may still call us.
  static auto* mutex = new std::recursive_mutex;
  return Lock(*mutex);
}

Lock EnterCall(const char* call) {
  if (inside_work) Reject(fmt::format("{} is called from a kernel or a host function", call));
  return LockSimulator();
}

void SetInsideWork(bool inside) { inside_work = inside; }

cudaError_t Fail(cudaError_t error) { return last_error = error; }

void Reject(const std::string& message) {
  fmt::print(stderr, "simulated GPU: {}\n", message);
  std::abort();
}

}  // namespace doppio::sim

cudaError_t cudaGetLastError() { return std::exchange(doppio::sim::last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorInvalidValue:
      return "invalid argument";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorNoDevice:
      return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorNotReady:
      return "device not ready";
    default:
      return "unrecognized error code";
  }
}
