#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/error.h"
#include "comm/transport/wait_policy.h"

namespace doppio {

// A library has failed to move data. Often that is only the echo of another rank's end.
class NetworkFault : public Error {
 public:
  explicit NetworkFault(std::string_view cause);
};

// Moves host memory of any size between the ranks that the job has linked. The sends and receives
// between two ranks pair up by position, and partners must have the same size. Use from one thread
// at a time. Calls throw NetworkFault, or what interrupts their waits. After any exception, no
// call is valid but Close, and until then no transfer touches the caller's memory again.
class Communicator {
 public:
  // Transfers are numbered from 0 in the order of their starts, anew after WaitForTransfers.
  using Ticket = size_t;

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;

  // StartSend and StartReceive do not wait for the peer's call. The memory must stay until
  // WaitForTransfers has returned.
  virtual Ticket StartSend(std::span<const std::byte> bytes, int to) = 0;
  virtual Ticket StartReceive(std::span<std::byte> bytes, int from) = 0;
  virtual void WaitFor(Ticket transfer) = 0;
  virtual void WaitForTransfers() = 0;

  // Runs the library's own all-reduce in place, which gives all ranks the same bits. Returns false,
  // on all ranks, if the library has none.
  [[nodiscard]] virtual bool TryAllReduce(std::span<float> values) = 0;

  // Whether Close could still touch the memory of a transfer that was broken off.
  virtual bool has_pending_transfers() const = 0;
  // Disconnects in good order. It waits without limit, so call it only if all ranks will.
  virtual void Close() = 0;

  WaitPolicy& wait_policy() { return wait_policy_; }

 private:
  WaitPolicy wait_policy_;
};

}  // namespace doppio
