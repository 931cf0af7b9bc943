#pragma once

#include <map>
#include <string>

#include "comm/transport/socket.h"
#include "comm/transport/zeromq/zeromq_socket.h"

namespace doppio {

// A TCP port at which a ZeroMQ socket accepts those who were given a password, each once, for as
// long as this object lives. Calls throw SocketError.
class ZeroMqPort {
 public:
  // Binds `socket`, which belongs to `context`, to a free port of `ip`. A context can have only one
  // port at a time.
  ZeroMqPort(const ZeroMqContext& context, ZeroMqSocket& socket, const std::string& ip);
  ZeroMqPort(const ZeroMqPort&) = delete;
  ZeroMqPort& operator=(const ZeroMqPort&) = delete;
  // From now on, the port refuses every connection. Those that it has accepted stay.
  ~ZeroMqPort();

  Endpoint endpoint() const { return listener_.local(); }
  // Returns a new password, with which `user` may connect by ZeroMQ's mechanism PLAIN.
  std::string Invite(const std::string& user);

  // For zmq_poll: it is readable while somebody waits for CheckPassword.
  void* requests() const { return requests_.handle(); }
  // Accepts or refuses the next connection, if one is waiting.
  void CheckPassword();

 private:
  Socket listener_;
  ZeroMqSocket requests_;
  std::map<std::string, std::string> passwords_;  // By user, until they are used.
};

}  // namespace doppio
