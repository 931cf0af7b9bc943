#include "doppio/command_line.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <exception>

#include "base/error.h"
#include "base/logging.h"
#include "cli/flags.h"
#include "cli/verbs.h"
#include "format/atomic_file.h"

namespace doppio {
namespace {

// Answers --help or --version, if either was given.
bool AnswerQuestion(const Arguments& arguments, const World& world) {
  // gflags defines several kinds of help, and there is one answer to all.
  const bool help = std::ranges::any_of(
      arguments.flags, [](const std::string& flag) { return flag.starts_with("help"); });
  if (!help && std::ranges::count(arguments.flags, "version") == 0) return false;
  if (world.rank == 0) {
    fmt::print("{}", help ? Usage() : "caffe version " DOPPIO_VERSION " (Doppio)\n");
  }
  return true;
}

// Whatever fails on whichever rank, all end with status 1 and one of them says why.
int RunTogether(const Arguments& arguments, const World& world, const CoreShare& cores,
                const std::exception_ptr& early_failure) {
  Team team(world, cores, JoinOptionsFromFlags());
  try {
    if (early_failure) std::rethrow_exception(early_failure);
    RunVerb(arguments, team, cores.threads);
    team.Barrier();
    return 0;
  } catch (const PeerFailure&) {
    team.AgreeOnFailure(/*failed_here=*/false);
  } catch (const std::exception& failure) {
    const auto [report, everywhere, reporter] = team.AgreeOnFailure(/*failed_here=*/true);
    LOG_IF(ERROR, report) << (everywhere ? ""
                                         : fmt::format("rank {} on {}: ", world.rank, world.host))
                          << MessageOf(failure);
  }
  return 1;
}

int Run(int argc, char** argv) {
  // A bad flag is the same on every rank. It waits until they have met, so that only one prints it.
  std::exception_ptr early_failure;
  Arguments arguments;
  try {
    arguments = ParseArguments({argv + 1, argv + argc});
    // glog would only complain, line after line, and keep no log.
    if (!FLAGS_log_dir.empty()) PrepareOutputPath(FLAGS_log_dir + "/caffe.log", "--log_dir");
  } catch (const Error&) {
    early_failure = std::current_exception();
    FLAGS_log_dir.clear();
  }
  StartLogging(argv[0]);
  const World world = DetectWorld();
  if (AnswerQuestion(arguments, world)) return 0;
  if (world.rank != 0) FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);

  CoreShare cores;
  try {
    cores = ClaimCores(world, RequestedThreads());
  } catch (const Error&) {
    if (!early_failure) early_failure = std::current_exception();
  }
  RestartForOpenMp(cores);
  return RunTogether(arguments, world, cores, early_failure);
}

}  // namespace

int RunCommandLine(int argc, char** argv) {
  try {
    return Run(argc, argv);
  } catch (const std::exception& failure) {
    LOG(ERROR) << MessageOf(failure);
    return 1;
  }
}

}  // namespace doppio
