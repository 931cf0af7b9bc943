#include "world/mpirun_guard.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "world/environment.h"

namespace doppio {
namespace {

constexpr int kGraceMilliseconds = 10'000;
constexpr int kSignalMilliseconds = 1000;

std::string ProgramOf(pid_t pid) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/{}/exe", pid), ignored).filename();
}

// 0 on its other hosts, and where a script stands in between, which may have more to do.
pid_t FindMpirun() {
  pid_t pid = getppid();
  if (ProgramOf(pid) == "hydra_pmi_proxy") pid = ParentOf(pid);
  const std::string name = ProgramOf(pid);
  const bool is_open_mpi = name == "orterun" || name == "prte" || name == "prterun";
  return is_open_mpi || name == "mpiexec.hydra" ? pid : 0;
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
  // Open MPI takes a second SIGTERM as the order to stop waiting.
  for (const int signal : {SIGTERM, SIGTERM, SIGKILL}) {
    syscall(SYS_pidfd_send_signal, kMpirun, signal, nullptr, 0);
    if (EndsWithin(kMpirun, kSignalMilliseconds)) break;
  }
  _exit(0);
}

}  // namespace

void EndMpirunIfItLingers(const World& world) {
  const pid_t pid = world.host_rank == 0 ? FindMpirun() : 0;
  if (pid == 0) return;
  const int mpirun = Watch(pid);
  const int rank = Watch(getpid());
  // It is sought again, in case it ended before it was watched.
  if (mpirun >= 0 && rank >= 0 && FindMpirun() == pid && fork() == 0) Guard(rank, mpirun);
  close(mpirun);
  close(rank);
}

int OpenTerminalOfMpirun() {
  // That is the mpirun of Open MPI 4 or earlier. Others may hold a line back until it ends.
  if (ProgramOf(getppid()) != "orterun") return -1;
  const Environment environment = Environment::OfThisProcess();
  // These options decorate the output, or send it elsewhere.
  for (const char* option : {"orte_tag_output", "orte_timestamp_output", "orte_xml_output",
                             "orte_xml_file", "orte_output_filename", "orte_xterm"}) {
    if (environment.Has(fmt::format("OMPI_MCA_{}", option))) return -1;
  }
  // Only the descriptors show --merge-stderr-to-stdout.
  std::error_code ignored;
  const bool is_merged = std::filesystem::read_symlink("/proc/self/fd/1", ignored) ==
                         std::filesystem::read_symlink("/proc/self/fd/2", ignored);
  const std::string path =
      fmt::format("/proc/{}/fd/{}", getppid(), is_merged ? STDOUT_FILENO : STDERR_FILENO);
  if (!std::filesystem::is_character_file(path, ignored)) return -1;
  return open(path.c_str(), O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
}

}  // namespace doppio
