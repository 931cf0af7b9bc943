#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/progress.h"
#include "comm/transport/socket.h"

namespace doppio {

// Heartbeats travel along a tree under rank 0, in which no rank has more than this many children.
inline constexpr int kHeartbeatFanOut = 16;
constexpr int ParentInTree(int rank) { return (rank - 1) / kHeartbeatFanOut; }
// Returns the parent of `rank`, if it has one, and its children.
std::vector<int> NeighboursInTree(int rank, int size);
// Counts `rank` and all ranks below it.
int CountInBranch(int rank, int size);

// A thread that exchanges heartbeats and short messages with a rank's neighbours in the tree, apart
// from the collectives, and notices when one of them has died, frozen or been cut off.
class HeartbeatMonitor {
 public:
  struct Neighbour {
    int rank = 0;
    std::string host;
    Socket socket;
    Progress last_seen;  // As of its latest heartbeat.
  };
  // How a connection has ended. kEvicted means that this rank itself was silent for too long.
  enum class End { kLeft, kClosed, kSilent, kEvicted };

  // Only the monitor's thread calls an Observer.
  class Observer {
   public:
    virtual ~Observer() = default;
    // Comes before each heartbeat is sent.
    virtual void OnHeartbeat(const Progress& own, std::chrono::milliseconds interval) = 0;
    virtual void OnMessage(int from, const std::string& message) = 0;
    virtual void OnDisconnect(const Neighbour& neighbour, End end) = 0;
  };

  // A neighbour that is silent for `timeout` counts as gone.
  HeartbeatMonitor(std::vector<Neighbour> neighbours, std::chrono::milliseconds timeout,
                   Observer& observer);
  // Says goodbye, so that the neighbours do not take this rank for dead.
  ~HeartbeatMonitor();

  // Ends the thread, after which the observer is not called again. Call it before destruction.
  void Stop();
  // Never waits or throws: a message that cannot travel is lost. Requires: it is under 64 kB.
  void Post(const std::string& message, int to);

 private:
  struct Channel {
    Neighbour neighbour;
    std::string unread;
    std::chrono::milliseconds silence{};
    bool warned = false;
  };

  void Run();
  void Read(Channel& channel);
  void Beat();
  void Disconnect(Channel& channel, End end);
  void Send(const Channel& channel, const std::string& frame);

  std::vector<Channel> channels_;
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds interval_;
  Observer& observer_;
  std::mutex mutex_;  // Guards sending on a socket, and closing it.
  Socket stop_;       // An eventfd that ends the thread.
  std::thread thread_;
};

}  // namespace doppio
