#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {

// A program that runs as one process and takes paths as its arguments.
struct Tool {
  std::string_view usage;  // The command line, starting with the program's name.
  std::string_view description;
  size_t min_arguments = 0;
  size_t max_arguments = 0;
  void (*run)(const std::vector<std::string>& arguments) = nullptr;
};

// The body of main: parses flags, answers --help, starts the log and runs the tool. Any failure
// becomes one message and status 1.
int RunTool(const Tool& tool, int argc, char** argv);

}  // namespace doppio
