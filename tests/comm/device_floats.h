#pragma once

#include <cuda_runtime_api.h>
#include <glog/logging.h>

#include <algorithm>
#include <exception>
#include <span>
#include <thread>
#include <vector>

#include "base/exchange.h"
#include "sim/simulator.h"

namespace doppio::test {

// Floats on the simulated GPU and a stream, kept as a device keeps them: its destructor waits for
// the stream, so it hangs if a sum is left that nobody has aborted.
class DeviceFloats {
 public:
  DeviceFloats(const std::vector<float>& values, Exchange& exchange) : exchange_(exchange) {
    void* memory = nullptr;
    CHECK_EQ(cudaMalloc(&memory, values.size() * sizeof(float)), cudaSuccess);
    floats_ = {static_cast<float*>(memory), values.size()};
    CHECK_EQ(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, 0), cudaSuccess);
    sim::Enqueue(stream_, [this, values] {
      std::ranges::copy(values, floats_.begin());
      return true;
    });
  }
  DeviceFloats(const DeviceFloats&) = delete;
  DeviceFloats& operator=(const DeviceFloats&) = delete;
  ~DeviceFloats() {
    if (std::uncaught_exceptions() > 0) exchange_.Abandon();
    cudaStreamSynchronize(stream_);
    cudaFree(floats_.data());
    cudaStreamDestroy(stream_);
  }

  std::span<float> floats() const { return floats_; }
  cudaStream_t stream() const { return stream_; }

  // The floats as they are after what is in the stream now.
  const std::vector<float>& Read() {
    sim::Enqueue(stream_, [this] {
      copy_.assign(floats_.begin(), floats_.end());
      return true;
    });
    while (cudaStreamQuery(stream_) == cudaErrorNotReady) {
      exchange_.Poll();
      std::this_thread::yield();
    }
    return copy_;
  }

 private:
  Exchange& exchange_;
  std::span<float> floats_;
  cudaStream_t stream_ = nullptr;
  std::vector<float> copy_;
};

}  // namespace doppio::test
