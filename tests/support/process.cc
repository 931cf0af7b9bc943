#include "support/process.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>

#include "support/temp_dir.h"

namespace doppio::test {
namespace {

std::string Quoted(std::string_view word) {
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

}  // namespace

ProcessResult RunShell(const std::string& folder, const std::string& command) {
  static const TempDir kConfig;  // So that the key of a job is not made in the user's home.
  // Its own TMPDIR keeps Open MPI's session folders of concurrent tests apart.
  const std::string line = fmt::format(
      "cd {0} && TMPDIR={0} XDG_CONFIG_HOME={2} timeout -k 5 300 bash -c {1} 2>&1 </dev/null",
      Quoted(folder), Quoted(command), Quoted(kConfig.path()));
  FILE* pipe = popen(line.c_str(), "r");
  PCHECK(pipe != nullptr);
  ProcessResult result;
  std::array<char, 4096> chunk{};
  while (const size_t size = fread(chunk.data(), 1, chunk.size(), pipe)) {
    result.output.append(chunk.data(), size);
  }
  const int status = pclose(pipe);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  return result;
}

std::string Tool(std::string_view name) {
  return Quoted(fmt::format("{}/{}", DOPPIO_TOOLS_DIR, name));
}

std::string SimulatorFolder() { return DOPPIO_SIMULATOR_DIR; }

std::string Mpirun(int ranks) {
  return fmt::format("env {} {} --allow-run-as-root --oversubscribe -n {} ", kMpiLeaks,
                     Quoted(DOPPIO_MPIEXEC), ranks);
}

int CountOf(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace doppio::test
