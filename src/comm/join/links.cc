#include "comm/join/links.h"

#include <fmt/core.h>

#include <future>
#include <set>

#include "comm/join/messages.h"
#include "world/wording.h"

namespace doppio {
namespace {

// A listener that is flooded drops even the job's own ranks now and then.
constexpr int kMostAttempts = 20;

Socket Call(const Endpoint& endpoint, const std::string& key, const PeerIdentity& identity,
            Deadline deadline) {
  for (int attempt = 1;; ++attempt) {
    Socket socket = Socket::Connect(endpoint, deadline);
    Admission admission = Admission::kAccepted;
    try {
      admission = Authenticate(socket, key, identity, deadline);
    } catch (const SocketError&) {
      if (attempt == kMostAttempts || MillisecondsUntil(deadline) == 0) throw;
      continue;
    }
    if (admission == Admission::kAccepted) return socket;
    throw SocketError("what listens there is of another job");
  }
}

// Returns those of the `awaited` connections that come in time.
std::map<LinkId, Socket> Receive(Listener& listener, const std::set<LinkId>& awaited,
                                 Deadline deadline) {
  std::map<LinkId, Socket> sockets;
  const auto policy = [&](const PeerIdentity& identity) {
    return awaited.contains({identity.rank, identity.purpose}) ? Admission::kAccepted
                                                               : Admission::kNotOfThisJob;
  };
  while (sockets.size() < awaited.size()) {
    std::optional<Listener::Connection> connection = listener.Accept(deadline, policy);
    if (!connection) break;
    sockets[{connection->identity.rank, connection->identity.purpose}] =
        std::move(connection->socket);
  }
  return sockets;
}

}  // namespace

Links MakeLinks(const World& world, const std::vector<LinkId>& wanted,
                const control::PeerDirectory& directory, Listener& listener, const std::string& key,
                std::chrono::milliseconds limit) {
  const Deadline deadline = After(limit);
  const auto name = [&](int rank) { return NameOfRank(rank, PeerOf(directory, rank).host()); };
  const auto endpoint_of = [&](int rank) {
    const control::Endpoint& endpoint = PeerOf(directory, rank).endpoint();
    return Endpoint{endpoint.ip(), endpoint.port()};
  };
  std::set<LinkId> awaited;
  for (const LinkId& link : wanted) {
    if (link.first > world.rank) awaited.insert(link);
  }
  // Accepting runs beside the calls, or else each rank would wait for all those below it.
  auto received =
      std::async(std::launch::async, [&] { return Receive(listener, awaited, deadline); });

  Links links;
  for (const LinkId& link : wanted) {
    if (awaited.contains(link)) continue;
    const Endpoint endpoint = endpoint_of(link.first);
    try {
      links.sockets[link] = Call(endpoint, key, {world.rank, world.size, link.second}, deadline);
    } catch (const SocketError& error) {
      if (!links.failed_call.empty()) continue;
      links.failed_call = fmt::format("{} cannot reach {} at {}: {}", name(world.rank),
                                      name(link.first), endpoint.ToString(), error.what());
    }
  }
  std::string cause = "it did not call within " + InSeconds(limit);
  try {
    links.sockets.merge(received.get());
  } catch (const SocketError& error) {
    cause = error.what();
  }
  for (const LinkId& link : awaited) {
    if (links.sockets.contains(link) || !links.missed_call.empty()) continue;
    links.missed_call = fmt::format("{} has no connection to {} at {}: {}", name(link.first),
                                    name(world.rank), endpoint_of(world.rank).ToString(), cause);
  }
  return links;
}

}  // namespace doppio
