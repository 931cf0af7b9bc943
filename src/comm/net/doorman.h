#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "comm/net/socket.h"

// Every connection between ranks starts with both ends proving that they hold the job's key, by an
// HMAC of a fresh challenge. The key itself never travels.
namespace doppio {

enum class Purpose : int32_t { kRendezvous, kData, kLifeline };

// Who knocks.
struct Visitor {
  int32_t rank = 0;
  int32_t size = 0;
  Purpose purpose = Purpose::kRendezvous;
};

enum class Answer : int32_t { kWelcome, kStranger, kWrongSize, kRankTaken, kJobRunning };

using Nonce = std::array<std::byte, 16>;
Nonce MakeNonce();

// Introduces `visitor` on a new connection to a Doorman. Throws SocketError.
Answer Knock(const Socket& socket, const std::string& key, const Visitor& visitor,
             Deadline deadline);

// Listens, and lets in only those who hold the key. All others cost it a bounded amount of memory,
// and keep nobody waiting.
class Doorman {
 public:
  struct Guest {
    Visitor visitor;
    Socket socket;
  };
  // Called for each visitor who holds the key.
  using Judge = std::function<Answer(const Visitor&)>;

  // Throws SocketError.
  Doorman(const Endpoint& at, std::string key);

  int port() const { return listener_.local().port; }
  // How many have knocked with another key.
  int strangers() const { return strangers_; }

  // The next visitor whom `judge` welcomes, or nothing at the deadline or after Dismiss.
  std::optional<Guest> Admit(Deadline deadline, const Judge& judge);
  // Stops listening. Any thread may call it.
  void Dismiss() const;

 private:
  // A connection that has had its challenge, and owes the reply.
  struct Pending {
    Socket socket;
    Nonce challenge;
    std::string received;
  };

  void Greet();
  // Closes or takes the socket once it is done with it.
  std::optional<Guest> Hear(Pending& pending, const Judge& judge);

  Socket listener_;
  std::string key_;
  std::deque<Pending> pending_;
  int strangers_ = 0;
};

}  // namespace doppio
