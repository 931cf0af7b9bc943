#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

namespace doppio {

// Moves host memory of any size among the ranks of one job. Collectives pair up by position, and
// so do the sends and receives between two ranks; partners must have the same size. Use from one
// thread at a time. Every call throws Error if the network fails. After any exception, transfers
// may be left that still point to the caller's memory, and only destruction is valid.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // These two return at once. The caller leaves the memory alone until WaitForTransfers returns.
  virtual void StartSend(std::span<const std::byte> bytes, int to) = 0;
  virtual void StartReceive(std::span<std::byte> bytes, int from) = 0;
  virtual void WaitForTransfers() = 0;

  // The collectives work in place and wait for their result. Rank 0 is the root. The order of
  // additions depends only on the sizes, and all ranks that get a sum get the same bits.
  virtual void Broadcast(std::span<std::byte> bytes) = 0;
  virtual void Reduce(std::span<float> values) = 0;
  virtual void AllReduce(std::span<float> values) = 0;
  virtual void AllReduce(std::span<double> values) = 0;
  virtual void AllMax(std::span<int64_t> values) = 0;

  // Every wait calls `check` between polls, and ends if that throws.
  void InterruptWaitsWith(std::function<void()> check) { check_ = std::move(check); }

 protected:
  void CheckForInterruption() const { check_(); }

 private:
  std::function<void()> check_ = [] {};
};

}  // namespace doppio
