#include "world/relaunch.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "world/environment.h"

namespace doppio {

void ExecuteSelf(const std::vector<std::string>& launcher) {
  // From /proc, since parsing flags may have changed main's own arguments.
  std::vector<std::string> words = CommandLineOf(getpid());
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error || words.empty()) return;
  words[0] = program;
  words.insert(words.begin(), launcher.begin(), launcher.end());
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  execvp(arguments[0], arguments.data());
}

void RelaunchUnderMpirun(int ranks) {
  // The user did not ask for mpirun, so its objections to root and to few cores would only puzzle.
  setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", /*overwrite=*/0);
  setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", /*overwrite=*/0);
  ExecuteSelf({"mpirun", "--oversubscribe", "-host", "localhost", "-n", std::to_string(ranks)});
  throw Error("",
              fmt::format("several GPUs need one process each, and mpirun does not start: {}",
                          std::strerror(errno)),
              "install Open MPI's mpirun and put it on the PATH, or name one GPU");
}

}  // namespace doppio
