#include "comm/join/torch_store.h"

#include <fmt/core.h>

#include <array>

#include "base/error.h"
#include "comm/join/master.h"
#include "comm/join/wording.h"

namespace doppio {
namespace {

constexpr uint32_t kValidationMagic = 0x3C85F7CE;

// The store takes integers in the host's byte order.
template <typename Integer>
std::string RawInteger(Integer value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string WithLength(const std::string& text) { return RawInteger<uint64_t>(text.size()) + text; }

// Sends it in one write, since the server hangs up on a request that arrives in parts.
void SendRequest(const Socket& socket, const std::string& request, Deadline deadline) {
  socket.Send(std::as_bytes(std::span(request)), deadline);
}

}  // namespace

TorchStore::TorchStore(const RendezvousOptions& options) : options_(options) {
  socket_ = ReachMaster(
      options, "torchrun", [&] { return EndpointsOfMaster(options.world); },
      std::bind_front(&TorchStore::Greet, this));
}

void TorchStore::Set(const std::string& name, const std::string& value) const {
  Talk([&](Deadline deadline) {
    SendRequest(socket_, Code(Operation::kSet) + WithLength(name) + WithLength(value), deadline);
  });
  Find(name);  // The reply shows that the store has it, so that the connection may be closed.
}

std::optional<std::string> TorchStore::Find(const std::string& name) const {
  std::optional<std::string> value;
  Talk([&](Deadline deadline) {
    SendRequest(socket_, Code(Operation::kCheck) + RawInteger<uint64_t>(1) + WithLength(name),
                deadline);
    uint8_t absent = 0;
    socket_.Receive(BytesOf(absent), deadline);
    if (absent != 0) return;
    SendRequest(socket_, Code(Operation::kGet) + WithLength(name), deadline);
    value = socket_.ReceiveText(deadline);
  });
  return value;
}

std::string TorchStore::routed_ip() const { return RoutedIp(socket_); }

std::string TorchStore::Code(Operation operation) const {
  return RawInteger<uint8_t>(static_cast<uint8_t>(operation) - (before_2_2_ ? 1 : 0));
}

// A store hangs up on the greeting of the other protocol, which is then tried next. An old store
// takes the magic and the four requests after it for a length. That is beyond any address space, so
// it fails at once and takes no memory.
void TorchStore::Greet(const Socket& socket, Deadline deadline) {
  std::array<int64_t, 4> counts{};
  std::string request =
      before_2_2_ ? "" : Code(Operation::kValidate) + RawInteger(kValidationMagic);
  request.append(counts.size(), Code(Operation::kCountKeys)[0]);
  try {
    SendRequest(socket, request, deadline);
    socket.Receive(BytesOf(counts), deadline);
  } catch (const SocketError& error) {
    if (!error.Is(std::errc::timed_out)) before_2_2_ = !before_2_2_;
    throw;
  }
}

void TorchStore::Talk(const std::function<void(Deadline)>& talk) const {
  try {
    talk(After(options_.timeout));
  } catch (const SocketError& error) {
    throw Error("",
                fmt::format("torchrun's store at {} failed: {}", Describe(options_.world.master),
                            error.what()),
                "see what torchrun printed on that host");
  }
}

}  // namespace doppio
