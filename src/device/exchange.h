#pragma once

#include <span>

namespace doppio {

// How a device has its buckets summed over the ranks. Every rank makes the same calls in the same
// order, which the Plan fixes. Each call throws if a peer has failed or is lost.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Whether buckets are summed in the GPU's memory, on a stream. Else they are in host memory.
  virtual bool on_device() const = 0;
  // Queues replacing `bucket` with its sum. On the device, the sum is in `stream` (a cudaStream_t)
  // when this returns; in host memory `stream` is null, and the sum is done after WaitForSums.
  virtual void StartSum(std::span<float> bucket, void* stream) = 0;
  virtual void WaitForSums() = 0;
  // For a device to call while it waits for a stream, which a lost peer would block for ever.
  virtual void Poll() = 0;
  // Ends the sums that are in streams, and with them the job. A device that is destroyed by
  // unwinding calls it first, since freeing device memory waits for them. Calls that throw have
  // done so already.
  virtual void Abandon() noexcept = 0;
};

}  // namespace doppio
