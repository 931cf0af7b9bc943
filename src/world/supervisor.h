#pragma once

#include <chrono>
#include <set>
#include <string>
#include <vector>

namespace doppio {

struct ChildCommand {
  std::vector<std::string> words;        // The program's path, then its arguments.
  std::vector<std::string> environment;  // NAME=VALUE
  int output = -1;                       // A descriptor for stdout and stderr, or -1 for ours.
};

struct ChildEnd {
  int child = 0;           // Its index among the commands.
  int status = 0;          // Its exit status, if it exited.
  int signal = 0;          // The signal that killed it, if any.
  bool dismissed = false;  // It was still running when we ended the job.
  bool frozen = false;     // At that time it stood still, as after SIGSTOP.

  bool failed() const { return status != 0 || signal != 0; }
};

struct Supervision {
  std::vector<ChildEnd> ends;  // In the order of time.
  int stop_signal = 0;         // The last that we passed on and that killed a child.
  std::set<int> passed_on;
};

// Runs the commands side by side until all have ended, and passes signals on to them. Once one has
// failed, or has been frozen for `timeout`, the others have a moment to say why, and are then
// ended. They die with this process, even if it is killed. Call it from the main thread. Throws
// Error if one cannot be started.
Supervision Supervise(const std::vector<ChildCommand>& commands, std::chrono::milliseconds timeout);

}  // namespace doppio
