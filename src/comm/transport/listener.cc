#include "comm/transport/listener.h"

#include <glog/logging.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <poll.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace doppio {
namespace {

// How many connections may owe their reply, which leaves most descriptors to the job. Beyond that,
// the oldest is dropped. A real rank replies within a round trip, and else connects again.
size_t MostPending() {
  rlimit descriptors{};
  PCHECK(getrlimit(RLIMIT_NOFILE, &descriptors) == 0);
  return std::clamp<rlim_t>(descriptors.rlim_cur / 8, 1, 256);
}

using Magic = std::array<char, 8>;
constexpr Magic kMagic = {'D', 'o', 'p', 'p', 'i', 'o', '/', '1'};

using Proof = std::array<unsigned char, 32>;

struct Greeting {
  Magic magic = kMagic;
  Nonce challenge{};
};

template <typename Claim>
struct Proven {
  Claim claim;
  Proof proof;
};

struct Introduction {
  PeerIdentity identity;
  Nonce challenge{};  // The listener must prove the key in turn.
};

// The two kinds of claim differ in length, so the proof of one never serves for the other.
template <typename Claim>
Proof Prove(const std::string& key, const Nonce& challenge, const Claim& claim) {
  const std::pair<Nonce, Claim> message{challenge, claim};
  static_assert(sizeof message == sizeof challenge + sizeof claim);
  Proof proof{};
  CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
             reinterpret_cast<const unsigned char*>(&message), sizeof message, proof.data(),
             nullptr));
  return proof;
}

template <typename Claim>
bool Holds(const std::string& key, const Nonce& challenge, const Proven<Claim>& proven) {
  const Proof expected = Prove(key, challenge, proven.claim);
  return CRYPTO_memcmp(expected.data(), proven.proof.data(), expected.size()) == 0;
}

// Never waits, since so short a message always fits into a new connection's buffer.
template <typename Message>
void SendAtOnce(const Socket& socket, const Message& message) {
  socket.Send(BytesOf(message), Deadline());
}

}  // namespace

Nonce MakeNonce() {
  Nonce nonce{};
  PCHECK(getrandom(nonce.data(), nonce.size(), 0) == std::ssize(nonce));
  return nonce;
}

Admission Authenticate(const Socket& socket, const std::string& key, const PeerIdentity& identity,
                       Deadline deadline) {
  Greeting greeting;
  socket.Receive(BytesOf(greeting), deadline);
  if (greeting.magic != kMagic) throw SocketError("another program listens there");
  const Introduction introduction{.identity = identity, .challenge = MakeNonce()};
  SendAtOnce(socket,
             Proven<Introduction>{introduction, Prove(key, greeting.challenge, introduction)});
  Proven<Admission> admission{};
  socket.Receive(BytesOf(admission), deadline);
  return Holds(key, introduction.challenge, admission) ? admission.claim : Admission::kNotOfThisJob;
}

Listener::Listener(const Endpoint& at, std::string key)
    : socket_(Socket::Listen(at)), key_(std::move(key)) {}

std::optional<Listener::Connection> Listener::Accept(Deadline deadline, const Policy& policy) {
  do {
    std::erase_if(pending_, [](const Pending& pending) { return !pending.socket.is_open(); });
    std::vector<pollfd> entries;
    entries.reserve(pending_.size() + 1);
    for (const Pending& pending : pending_) {
      entries.push_back({pending.socket.descriptor(), POLLIN, 0});
    }
    entries.push_back({socket_.descriptor(), POLLIN, 0});
    if (poll(entries.data(), entries.size(), MillisecondsUntil(deadline)) <= 0) continue;
    if (entries.back().revents & POLLHUP) break;
    for (size_t i = 0; i < pending_.size(); ++i) {
      if (entries[i].revents == 0) continue;
      if (std::optional<Connection> connection = ReadReply(pending_[i], policy)) return connection;
    }
    if (entries.back().revents != 0) Challenge();
  } while (MillisecondsUntil(deadline) > 0);
  return std::nullopt;
}

void Listener::Stop() const { shutdown(socket_.descriptor(), SHUT_RDWR); }

void Listener::Challenge() {
  if (pending_.size() >= MostPending()) pending_.pop_front();
  Pending pending{.socket = socket_.Accept(), .challenge = MakeNonce(), .received = ""};
  if (!pending.socket.is_open()) return;
  try {
    SendAtOnce(pending.socket, Greeting{.challenge = pending.challenge});
  } catch (const SocketError&) {
    return;
  }
  pending_.push_back(std::move(pending));
}

std::optional<Listener::Connection> Listener::ReadReply(Pending& pending, const Policy& policy) {
  Connection connection{.identity = {}, .socket = std::move(pending.socket)};
  try {
    Proven<Introduction> heard{};
    const std::span<std::byte> bytes = BytesOf(heard);
    std::memcpy(bytes.data(), pending.received.data(), pending.received.size());
    const size_t count = pending.received.size() +
                         connection.socket.ReceiveSome(bytes.subspan(pending.received.size()));
    if (count < bytes.size()) {
      pending.received.assign(reinterpret_cast<const char*>(bytes.data()), count);
      pending.socket = std::move(connection.socket);
      return std::nullopt;
    }
    if (!Holds(key_, pending.challenge, heard)) {
      ++wrong_keys_;
      // The refusal has no proof, since from that a stranger could guess the key offline.
      SendAtOnce(connection.socket, Proven<Admission>{Admission::kNotOfThisJob, {}});
      return std::nullopt;
    }
    connection.identity = heard.claim.identity;
    const Admission admission = policy(connection.identity);
    SendAtOnce(connection.socket,
               Proven<Admission>{admission, Prove(key_, heard.claim.challenge, admission)});
    if (admission != Admission::kAccepted) return std::nullopt;
  } catch (const SocketError&) {
    return std::nullopt;
  }
  return connection;
}

}  // namespace doppio
