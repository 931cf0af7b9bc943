#include "world/relaunch.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "world/environment.h"

namespace doppio {

void ExecuteSelf(const std::vector<std::string>& first) {
  // From /proc, since parsing flags may have changed main's own arguments.
  std::vector<std::string> words = CommandLineOf(getpid());
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error || words.empty()) return;
  words[0] = program;
  words.insert(words.begin() + 1, first.begin(), first.end());
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  execvp(arguments[0], arguments.data());
}

void RelaunchAsRanks(int ranks) {
  ExecuteSelf({"launch", "--nnodes=1", fmt::format("--nproc_per_node={}", ranks)});
  throw Error(
      "",
      fmt::format(
          "several GPUs need one process each, and this program cannot start itself again: {}",
          std::strerror(errno)),
      "start it with mpirun, or name one GPU");
}

}  // namespace doppio
