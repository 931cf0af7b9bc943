#include "comm/join/links.h"

#include <fmt/core.h>

#include <future>
#include <set>

#include "comm/join/wording.h"

namespace doppio {
namespace {

// A doorman that is flooded drops even the job's own ranks now and then.
constexpr int kMostKnocks = 20;

Socket Call(const Endpoint& endpoint, const std::string& key, const Visitor& visitor,
            Deadline deadline) {
  for (int knock = 1;; ++knock) {
    Socket socket = Socket::Connect(endpoint, deadline);
    Answer answer = Answer::kWelcome;
    try {
      answer = Knock(socket, key, visitor, deadline);
    } catch (const SocketError&) {
      if (knock == kMostKnocks || MillisecondsUntil(deadline) == 0) throw;
      continue;
    }
    if (answer == Answer::kWelcome) return socket;
    throw SocketError("what listens there is of another job");
  }
}

// Those of `awaited` that come in time.
std::map<Link, Socket> Receive(Doorman& doorman, const std::set<Link>& awaited, Deadline deadline) {
  std::map<Link, Socket> sockets;
  const auto judge = [&](const Visitor& visitor) {
    return awaited.contains({visitor.rank, visitor.purpose}) ? Answer::kWelcome : Answer::kStranger;
  };
  while (sockets.size() < awaited.size()) {
    std::optional<Doorman::Guest> guest = doorman.Admit(deadline, judge);
    if (!guest) break;
    sockets[{guest->visitor.rank, guest->visitor.purpose}] = std::move(guest->socket);
  }
  return sockets;
}

}  // namespace

Links MakeLinks(const World& world, const std::vector<Link>& wanted, const Directory& directory,
                Doorman& doorman, const std::string& key, std::chrono::milliseconds limit) {
  const Deadline deadline = After(limit);
  const auto name = [&](int rank) {
    return fmt::format("rank {} on {}", rank, directory.at(rank).host);
  };
  std::set<Link> awaited;
  for (const Link& link : wanted) {
    if (link.first > world.rank) awaited.insert(link);
  }
  // Beside the calls, or each rank would wait for all those below it.
  auto received =
      std::async(std::launch::async, [&] { return Receive(doorman, awaited, deadline); });

  Links links;
  for (const Link& link : wanted) {
    if (awaited.contains(link)) continue;
    const Endpoint& endpoint = directory.at(link.first).endpoint;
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
  for (const Link& link : awaited) {
    if (links.sockets.contains(link) || !links.missed_call.empty()) continue;
    links.missed_call =
        fmt::format("{} has no connection to {} at {}: {}", name(link.first), name(world.rank),
                    directory.at(world.rank).endpoint.ToString(), cause);
  }
  return links;
}

}  // namespace doppio
