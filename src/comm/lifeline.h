#pragma once

#include <chrono>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/progress.h"
#include "comm/net/socket.h"

namespace doppio {

// The ranks as a tree under rank 0, in which none has more than this many children.
inline constexpr int kLifelineFanOut = 16;
constexpr int ParentInTree(int rank) { return (rank - 1) / kLifelineFanOut; }
// Its parent, if it has one, and its children.
std::vector<int> NeighboursInTree(int rank, int size);
// `rank` and all below it.
int CountInBranch(int rank, int size);

// A thread that carries short notes between a rank and its neighbours in the tree, apart from the
// collectives, and notices when one of them has died, frozen or been cut off.
class Lifeline {
 public:
  struct Neighbour {
    int rank = 0;
    std::string host;
    Socket socket;
    Progress last_seen;  // As of its latest beat.
  };
  // With kDismissed, it was this rank that was silent for too long.
  enum class End { kLeft, kClosed, kSilent, kDismissed };

  // The thread calls these.
  class Listener {
   public:
    virtual ~Listener() = default;
    // Before each beat.
    virtual void OnBeat(const Progress& own, std::chrono::milliseconds interval) = 0;
    virtual void OnNote(int from, const std::string& note) = 0;
    virtual void OnEnd(const Neighbour& neighbour, End end) = 0;
  };

  // A neighbour that is silent for `timeout` counts as gone.
  Lifeline(std::vector<Neighbour> neighbours, std::chrono::milliseconds timeout,
           Listener& listener);
  // Says goodbye, so that the neighbours do not take this rank for dead.
  ~Lifeline();

  // Ends the thread, so that the listener hears no more. It must come before destruction.
  void Hush();
  // Never waits or throws: a note that cannot travel is lost. Requires: it is under 64 kB.
  void Post(const std::string& note, int to);

 private:
  struct Line {
    Neighbour neighbour;
    std::string unread;
    std::chrono::milliseconds silence{};
    bool warned = false;
  };

  void Run();
  void Read(Line& line);
  void Beat();
  void Cut(Line& line, End end);
  void Send(const Line& line, const std::string& frame);

  std::vector<Line> lines_;
  std::chrono::milliseconds timeout_;
  std::chrono::milliseconds interval_;
  Listener& listener_;
  std::mutex mutex_;  // For sending on a socket, and for closing it.
  Socket stop_;       // An eventfd.
  std::thread thread_;
};

}  // namespace doppio
