#pragma once

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <barrier>
#include <functional>
#include <thread>
#include <vector>

#include "comm/reduce/placement.h"
#include "comm/transport/zeromq/zeromq_communicator.h"

namespace doppio::test {

// Runs `body` on a thread for each rank, which ZeroMQ links to its peers and to no other.
inline void OnRankThreads(const std::vector<Host>& hosts,
                          const std::function<void(Communicator&, const Placement&)>& body) {
  const std::vector<Placement> placements = PlanPlacements(hosts, /*all_pairs=*/false);
  const int ranks = static_cast<int>(placements.size());
  std::vector<std::map<int, Socket>> links(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (const int peer : placements[rank].peers) {
      if (peer < rank) continue;
      int ends[2];
      ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
      links[rank][peer] = Socket(ends[0]);
      links[peer][rank] = Socket(ends[1]);
    }
  }
  std::barrier all_done(ranks);
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      const auto communicator =
          ConnectOverZeroMq(rank, ranks, "127.0.0.1", links[rank], After(std::chrono::minutes(1)));
      communicator->wait_policy().set_oversubscribed(true);
      body(*communicator, placements[rank]);
      all_done.arrive_and_wait();
    });
  }
}

}  // namespace doppio::test
