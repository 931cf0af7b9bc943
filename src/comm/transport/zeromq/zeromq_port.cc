#include "comm/transport/zeromq/zeromq_port.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <limits>

#include "world/job_key.h"

namespace doppio {
namespace {

// ZeroMQ asks this address about each connection, by its authentication protocol ZAP (RFC 27).
constexpr const char* kZapAddress = "inproc://zeromq.zap.01";
// The positions of the frames that matter in a request for the mechanism PLAIN.
constexpr size_t kZapRequestId = 1;
constexpr size_t kZapUser = 6;
constexpr size_t kZapPassword = 7;

bool IsSameSecret(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

ZeroMqPort::ZeroMqPort(const ZeroMqContext& context, ZeroMqSocket& socket, const std::string& ip)
    : listener_(Socket::Listen({ip, 0})), requests_(context, ZMQ_REP) {
  requests_.Bind(kZapAddress);
  socket.Set(ZMQ_ZAP_DOMAIN, "doppio");
  socket.Set(ZMQ_PLAIN_SERVER, 1);
  // ZeroMQ closes the descriptor that it is given, so it gets a copy.
  const int copy = fcntl(listener_.descriptor(), F_DUPFD_CLOEXEC, 0);
  if (copy < 0) throw SocketError(errno);
  socket.Set(ZMQ_USE_FD, copy);
  socket.Bind("tcp://" + endpoint().ToString());
}

// Unbinding would end the accepted connections too. So the listening socket is tied to a network
// interface that does not exist, and the kernel refuses all who call. From Linux 5.7 on, that needs
// no privilege. Before, ZeroMQ refuses them, for want of an answer at the ZAP address.
ZeroMqPort::~ZeroMqPort() {
  const int no_interface = std::numeric_limits<int>::max();
  setsockopt(listener_.descriptor(), SOL_SOCKET, SO_BINDTOIFINDEX, &no_interface,
             sizeof no_interface);
}

std::string ZeroMqPort::Invite(const std::string& user) { return passwords_[user] = DrawKey(); }

void ZeroMqPort::CheckPassword() {
  const std::vector<ZeroMqFrame> request = requests_.Receive(ZMQ_DONTWAIT);
  if (request.empty()) return;
  const auto known = passwords_.find(std::string(request.at(kZapUser).bytes()));
  const bool accepted =
      known != passwords_.end() && IsSameSecret(known->second, request.at(kZapPassword).bytes());
  if (accepted) passwords_.erase(known);
  // The reply's last three frames are an explanation, a user's id and metadata.
  requests_.Send(std::array<std::string_view, 6>{"1.0", request.at(kZapRequestId).bytes(),
                                                 accepted ? "200" : "400", "", "", ""});
}

}  // namespace doppio
