#include "doppio/command_line.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <exception>
#include <new>

#include "base/error.h"
#include "base/logging.h"
#include "cli/verbs.h"

namespace doppio {
namespace {

std::string MessageOf(const std::exception& failure) {
  if (dynamic_cast<const Error*>(&failure) != nullptr) return failure.what();
  if (dynamic_cast<const std::bad_alloc*>(&failure) != nullptr) {
    return Error("", "out of memory", "make the batch or the net smaller").what();
  }
  return fmt::format("error: {}", failure.what());
}

// Answers --help or --version, if either was given.
bool AnswerQuestion(const Arguments& arguments, const World& world) {
  const auto given = [&](const char* flag) {
    return std::ranges::count(arguments.flags, flag) > 0;
  };
  const bool help = given("help") || given("helpshort") || given("helpfull");
  if (!help && !given("version")) return false;
  if (world.rank == 0)
    fmt::print("{}", help ? Usage() : "caffe version " DOPPIO_VERSION " (Doppio)\n");
  return true;
}

// Whatever fails on whichever rank, all end with status 1 and one of them says why.
int RunTogether(const Arguments& arguments, const World& world, const CoreShare& cores,
                const std::exception_ptr& early_failure) {
  Team team(world, cores);
  try {
    if (early_failure) std::rethrow_exception(early_failure);
    RunVerb(arguments, team, cores.threads);
    team.Barrier();
    return 0;
  } catch (const PeerFailure&) {
    team.AgreeOnFailure(/*failed_here=*/false);
  } catch (const std::exception& failure) {
    const auto [report, everywhere] = team.AgreeOnFailure(/*failed_here=*/true);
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
  } catch (const Error&) {
    early_failure = std::current_exception();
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
