#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "comm/join/rendezvous.h"
#include "comm/transport/socket.h"

namespace doppio {

// A client of the TCPStore that torchrun serves at the master's port. The protocol is private to
// PyTorch, so a test holds it against the real torchrun. All calls throw Error.
class TorchStore {
 public:
  // Waits for the store, up to the meeting's timeout.
  explicit TorchStore(const RendezvousOptions& options);

  void Set(const std::string& name, const std::string& value) const;
  std::optional<std::string> Find(const std::string& name) const;

  // This host's address on the way to the store. Empty if that is a loopback's.
  std::string routed_ip() const;

 private:
  enum class Operation : uint8_t { kValidate = 0, kSet = 1, kGet = 3, kCheck = 5, kCountKeys = 7 };

  std::string Code(Operation operation) const;
  void Greet(const Socket& socket, Deadline deadline);
  // Calls `talk` with a deadline, and turns its SocketError into Error.
  void Talk(const std::function<void(Deadline)>& talk) const;

  RendezvousOptions options_;
  // Before PyTorch 2.2 there was no kValidate, and all other codes were one less.
  bool before_2_2_ = false;
  Socket socket_;
};

}  // namespace doppio
