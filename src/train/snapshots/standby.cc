#include "train/snapshots/standby.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <string_view>

#include "base/fork.h"

namespace doppio {
namespace {

// Nobody watches the fork, so one that hangs must end by itself.
constexpr unsigned kLongestWorkSeconds = 3600;

// Closes all other descriptors, since a launcher waits for the pipes of its ranks to close, and
// peers for their sockets.
void CloseAllBut(int first, int second) {
  const int last = std::max(first, second);
  for (int descriptor = 0; descriptor < last; ++descriptor) {
    if (descriptor != first && descriptor != second) close(descriptor);
  }
  closefrom(last + 1);
}

// Makes this fork the first victim if memory runs out, since the job matters more than its copy.
void YieldMemoryFirst() {
  constexpr std::string_view kHighestScore = "1000";
  const int file = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  [[maybe_unused]] const ssize_t written = write(file, kHighestScore.data(), kHighestScore.size());
  close(file);
}

void AwaitByteOrEnd(int socket) {
  for (char none = 0; read(socket, &none, 1) < 0 && errno == EINTR;) {
  }
}

[[noreturn]] void StandBy(int lifeline, int kept_descriptor, const Standby::Tasks& tasks) {
  setsid();  // Launchers kill a rank's whole process group.
  CloseAllBut(lifeline, kept_descriptor);
  prctl(PR_SET_NAME, "caffe-standby");
  YieldMemoryFirst();
  try {
    tasks.copy();
    send(lifeline, "", 1, MSG_NOSIGNAL);
    tasks.prepare();
    AwaitByteOrEnd(lifeline);
    std::signal(SIGALRM, SIG_DFL);
    alarm(kLongestWorkSeconds);
    tasks.work();
  } catch (...) {
    _exit(1);
  }
  _exit(0);
}

}  // namespace

Standby::Standby(int kept_descriptor, const Tasks& tasks) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  const BareForks bare;
  pid_ = fork();
  if (pid_ == 0) StandBy(ends[0], kept_descriptor, tasks);
  close(ends[0]);
  lifeline_ = ends[1];
  if (pid_ > 0) AwaitByteOrEnd(lifeline_);
}

Standby::~Standby() {
  if (pid_ > 0) {
    kill(pid_, SIGKILL);
    while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }
  close(lifeline_);
}

}  // namespace doppio
