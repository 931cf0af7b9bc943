#pragma once

#include <string>
#include <string_view>

namespace doppio::test {

struct ProcessResult {
  int status = 0;      // 128 + N after signal N; 124 after the time limit.
  std::string output;  // stdout and stderr together.
};

// Runs a shell command line in `folder`, for five minutes at most.
ProcessResult RunShell(const std::string& folder, const std::string& command);

// The path of a program in build/tools.
std::string Tool(std::string_view name);

// Where the modules of the simulated GPU lie, or "" in a build without the CUDA toolkit.
std::string SimulatorFolder();

// For the environment of a program that starts MPI, whose plug-ins do not free all that they take.
inline constexpr const char* kMpiLeaks = "LSAN_OPTIONS=detect_leaks=0";

// The start of a command line that runs `ranks` ranks on this host. It ends in a space.
std::string Mpirun(int ranks);

// How often `part` occurs in `text`.
int CountOf(std::string_view text, std::string_view part);

}  // namespace doppio::test
