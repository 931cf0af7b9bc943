#include "world/mpirun_guard.h"

#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

namespace doppio {
namespace {

constexpr int kGraceMilliseconds = 10'000;
constexpr int kSignalMilliseconds = 1000;

// On its other hosts, the parent is orted or prted.
bool IsMpirun(pid_t pid) {
  std::error_code ignored;
  const std::string name =
      std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), ignored).filename();
  return name == "orterun" || name == "prte" || name == "prterun";
}

// Unlike its id, this can never come to mean another process.
int Watch(pid_t pid) { return static_cast<int>(syscall(SYS_pidfd_open, pid, 0)); }

bool EndsWithin(int process, int milliseconds) {
  pollfd end{process, POLLIN, 0};
  return poll(&end, 1, milliseconds) != 0;
}

// In a fork of a process with threads, so it makes system calls only.
[[noreturn]] void Guard(int rank, int mpirun) {
  setsid();  // mpirun signals the rank's whole process group.
  // It must keep none of the rank's pipes and connections open.
  constexpr int kRank = 0;
  constexpr int kMpirun = 1;
  dup2(rank, kRank);
  dup2(mpirun, kMpirun);
  closefrom(kMpirun + 1);
  EndsWithin(kRank, -1);
  if (EndsWithin(kMpirun, kGraceMilliseconds)) _exit(0);
  // It takes a second SIGTERM as the order to stop waiting.
  for (const int signal : {SIGTERM, SIGTERM, SIGKILL}) {
    syscall(SYS_pidfd_send_signal, kMpirun, signal, nullptr, 0);
    if (EndsWithin(kMpirun, kSignalMilliseconds)) break;
  }
  _exit(0);
}

}  // namespace

void EndMpirunIfItLingers(const World& world) {
  if (world.launcher != Launcher::kOpenMpi || world.host_rank != 0) return;
  const pid_t parent = getppid();
  const int mpirun = Watch(parent);
  const int rank = Watch(getpid());
  // Asked after it is watched, in case it has just ended.
  const bool applies = mpirun >= 0 && rank >= 0 && IsMpirun(parent) && getppid() == parent;
  if (applies && fork() == 0) Guard(rank, mpirun);
  close(mpirun);
  close(rank);
}

}  // namespace doppio
