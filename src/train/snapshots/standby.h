#pragma once

#include <sys/types.h>

#include <functional>

namespace doppio {

// A fork of this process, outside its session, that sleeps on its copy of the memory. If this
// process dies while the Standby lives, the fork does one piece of work and ends.
// The fork has no other threads, and any lock that they held stays taken. So its functions must not
// log, use a GPU or a library of ranks, or take a lock that another thread may hold.
class Standby {
 public:
  struct Tasks {
    // Copies what the fork needs of shared memory. The constructor waits for it.
    std::function<void()> copy;
    std::function<void()> prepare;  // The fork calls it next.
    std::function<void()> work;
  };

  // Of the open files, the fork keeps only `kept_descriptor`.
  Standby(int kept_descriptor, const Tasks& tasks);
  Standby(const Standby&) = delete;
  Standby& operator=(const Standby&) = delete;
  // Ends the fork.
  ~Standby();

  // The fork's id, which is negative if the system refused to fork.
  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = -1;
  int lifeline_ = -1;  // The socket that closes when this process dies.
};

}  // namespace doppio
