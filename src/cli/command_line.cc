#include "doppio/command_line.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <exception>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/logging.h"
#include "base/progress_bar.h"
#include "cli/failure_notice.h"
#include "cli/flags.h"
#include "cli/help.h"
#include "cli/verbs.h"
#include "format/io/output_guard.h"
#include "runtime/same_settings.h"
#include "world/launch_plan.h"
#include "world/mpirun_guard.h"

namespace doppio {
namespace {

// How long a rank that is bound to fail waits for the others.
constexpr std::chrono::milliseconds kBriefWait = std::chrono::seconds(10);

// Holds the first error that is found before the ranks have joined. Such an error is mostly the
// same on all ranks, so it is thrown once they have joined: only one prints it, and none is left
// waiting.
class EarlyFailure {
 public:
  template <typename Step>
  void Try(Step step) {
    try {
      step();
    } catch (const Error& error) {
      if (!first_) first_ = error;
    }
  }

  bool happened() const { return first_.has_value(); }
  void Rethrow() const {
    if (first_) throw Error(*first_);
  }

 private:
  std::optional<Error> first_;
};

// Whether this process is rank 0, or cannot tell its rank.
bool IsRankZero() {
  try {
    return DetectWorld(std::chrono::milliseconds(0)).rank == 0;
  } catch (const Error&) {
    return true;  // Help is most needed when the launcher's variables are wrong.
  }
}

// Answers `caffe help`, --help or --version, if one was given.
bool AnswerQuestion(const Arguments& arguments) {
  // gflags defines several kinds of help, and there is one answer to all.
  const bool asks = std::ranges::any_of(
      arguments.flags, [](const std::string& flag) { return flag.starts_with("help"); });
  const bool help = asks || HasVerb(arguments, "help");
  if (!help && std::ranges::count(arguments.flags, "version") == 0) return false;
  const size_t topic = !asks || (HasVerb(arguments, "help") && arguments.words.size() > 1) ? 1 : 0;
  const std::string answer = !help ? VersionText()
                             : topic < arguments.words.size()
                                 ? HelpOn(VerbNamed(arguments.words[topic]))
                                 : Overview();
  if (IsRankZero()) PrintAnswer(answer);
  return true;
}

// The launchers that are not named here may hold lines back, or put their own words before each.
void ShowBarsUnder(Launcher launcher) {
  if (launcher == Launcher::kNone || launcher == Launcher::kCaffeLaunch) ShowProgressBars();
  if (launcher == Launcher::kOpenMpi) ShowProgressBars(OpenTerminalOfMpirun());
}

// One rank of a job. Whatever fails on whichever rank, all end with status 1 and one says why.
class Rank {
 public:
  Rank(const Arguments& arguments, EarlyFailure early)
      : arguments_(arguments), early_(std::move(early)), options_(JoinOptionsFromFlags()) {
    early_.Try([&] { CheckCommand(arguments); });
    options_.all_pairs = HasVerb(arguments, "doctor");
    is_doctor_ = options_.all_pairs && !early_.happened();
    if (early_.happened())
      options_.connect_timeout = std::min(options_.connect_timeout, kBriefWait);
  }

  int Run() {
    std::optional<World> world;
    std::optional<int> status;
    while (!status) {
      std::optional<Team> team;
      try {
        if (!world) {
          world = Prepare();
          guessed_host_size_ = world->host_size;
        }
        team.emplace(*world, cores_, options_);
      } catch (const std::exception& failure) {
        early_.Rethrow();  // An earlier error may be the reason.
        Report("", failure);
        return 1;
      }
      status = RunTogether(*team);
    }
    return *status;
  }

 private:
  World Prepare() {
    World world = DetectWorld(options_.connect_timeout);
    TakeLocalRankFlag(world);
    if (world.rank != 0) FLAGS_minloglevel = std::max<int>(FLAGS_minloglevel, google::GLOG_WARNING);
    early_.Try([&] { cores_ = ClaimCores(world, RequestedThreads()); });
    RestartForOpenMp(cores_);
    if (world.rank == 0) ShowBarsUnder(world.launcher);
    return world;
  }

  // Runs the verb on a team. Returns the exit status, or nullopt if the job must form again.
  std::optional<int> RunTogether(Team& team) {
    const World& world = team.world();
    std::optional<FailureNotice> notice;
    Team::Verdict verdict;
    try {
      notice.emplace(team);
      early_.Rethrow();
      cores_ = SettleCores(team, cores_, std::exchange(guessed_host_size_, world.host_size),
                           RequestedThreads());
      const int status = RunVerb(arguments_, team, cores_.threads);
      team.Barrier();
      return status;
    } catch (const PeerFailure&) {
      verdict = team.AgreeOnFailure(/*failed_here=*/false);
      if (MayBeAStray(team, verdict.reporter)) {
        LOG_IF(WARNING, world.rank == 0)
            << "The node of rank " << verdict.reporter << " has failed before it could show that "
            << "it belongs to this job, as its own log tells; waiting for another in its place";
        return std::nullopt;
      }
    } catch (const RankLost& loss) {
      const bool repeats =
          is_doctor_ ? loss.logged_here() : !loss.logged_here() && HasOwnNodeLog(world);
      if (repeats) Report("", loss);
      if (team.hosts() > 1) EndMpirunIfItLingers(world);
      team.AgreeOnFailure(/*failed_here=*/true);
      return 1;
    } catch (const std::exception& failure) {
      verdict = team.AgreeOnFailure(/*failed_here=*/true);
      const auto* difference = dynamic_cast<const DifferentJobs*>(&failure);
      if (difference != nullptr && MayMeetStrays(world, Environment::OfThisProcess())) {
        return DropStrayNodes(world, *difference);
      }
      if (verdict.report) {
        Report(verdict.everywhere ? "" : fmt::format("rank {} on {}: ", world.rank, world.host),
               failure);
      }
    }
    const std::string line = notice && !verdict.report ? notice->For(verdict.reporter) : "";
    if (!line.empty()) Say(line);
    return 1;
  }

  bool MayBeAStray(const Team& team, int failed_rank) const {
    return HasVerb(arguments_, "train") && failed_rank > 0 && !team.is_one_job() &&
           MayMeetStrays(team.world(), Environment::OfThisProcess());
  }

  // Fails the ranks whose job differs from rank 0's, since their node may belong to another job.
  // The other ranks get nullopt, and form the job again.
  std::optional<int> DropStrayNodes(const World& world, const DifferentJobs& difference) const {
    if (difference.differs_here()) {
      Report("", difference);
      return 1;
    }
    LOG_IF(WARNING, world.rank == 0)
        << "Turned a node away, and waiting for another in its place: " << difference.cause();
    return std::nullopt;
  }

  void Report(const std::string& lead, const std::exception& failure) const {
    Say(lead + MessageOf(failure));
  }

  void Say(const std::string& bad_news) const {
    if (is_doctor_) {
      PrintFault(bad_news);
    } else {
      LOG(ERROR) << bad_news;
    }
  }

  const Arguments& arguments_;
  EarlyFailure early_;
  JoinOptions options_;
  bool is_doctor_ = false;
  CoreShare cores_;
  int guessed_host_size_ = 0;
};

int Run(int argc, char** argv) {
  const Arguments arguments = ParseArguments({argv + 1, argv + argc});
  EarlyFailure early;
  // For a log folder that it cannot write, glog would only complain, line after line, and keep no
  // log.
  early.Try([] {
    if (!FLAGS_log_dir.empty()) PrepareOutputPath(FLAGS_log_dir + "/caffe.log", "--log_dir");
  });
  if (early.happened() || arguments.fault) FLAGS_log_dir.clear();
  StartLogging(argv[0]);
  if (!arguments.fault && AnswerQuestion(arguments)) return 0;
  const bool launches = HasVerb(arguments, "launch");
  if (!launches && !RunsAlone(arguments)) return Rank(arguments, early).Run();
  early.Rethrow();
  if (launches) return RunLaunch(arguments);
  RunAlone(arguments);
  return 0;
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
