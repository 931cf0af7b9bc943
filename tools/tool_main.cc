#include "tool_main.h"

#include <fmt/core.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/home_folder.h"
#include "base/logging.h"
#include "base/progress_bar.h"

DECLARE_bool(help);

namespace doppio {
namespace {

// Lists the flags of the tool's own source file, not those of the libraries.
void PrintHelp(const Tool& tool) {
  fmt::print("usage: {}\n\n{}\n", tool.usage, tool.description);
  const std::string_view program = tool.usage.substr(0, tool.usage.find(' '));
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  std::string_view gap = "\n";
  for (const gflags::CommandLineFlagInfo& flag : flags) {
    if (std::filesystem::path(flag.filename).stem() != program) continue;
    fmt::print("{}  --{:<14} {}\n", std::exchange(gap, ""), flag.name, flag.description);
  }
}

}  // namespace

int RunTool(const Tool& tool, int argc, char** argv) {
  gflags::SetUsageMessage(std::string(tool.usage));
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, /*remove_flags=*/true);
  if (FLAGS_help) {
    PrintHelp(tool);
    return 0;
  }
  gflags::HandleCommandLineHelpFlags();
  StartLogging(argv[0]);
  ShowProgressBars();
  // A write beyond `ulimit -f` then fails like one to a full disk, and is cleaned up after.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    std::vector<std::string> arguments(argv + 1, argv + argc);
    std::ranges::transform(arguments, arguments.begin(), ExpandHome);
    if (arguments.size() < tool.min_arguments || arguments.size() > tool.max_arguments) {
      throw Error(
          "", arguments.size() < tool.min_arguments ? "too few arguments" : "too many arguments",
          fmt::format("run {}", tool.usage));
    }
    tool.run(arguments);
    return 0;
  } catch (const std::exception& failure) {
    fmt::print(stderr, "{}\n", MessageOf(failure));
  }
  return 1;
}

}  // namespace doppio
