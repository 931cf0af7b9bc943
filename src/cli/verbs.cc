#include "cli/verbs.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <cstdlib>

#include "cli/flags.h"
#include "cli/launch.h"
#include "format/input_path.h"
#include "format/solver_definition.h"
#include "train/planning_device.h"
#include "train/trace_file.h"
#include "world/pinning.h"

namespace doppio {
namespace {

using Names = std::vector<std::string>;

// What a verb runs on.
struct Host {
  Team& team;
  int threads;
};

void LogWhatBitsDependOn(const OpenedDevice& opened) {
  LOG(INFO) << "Reproducible on any number of ranks that each use " << opened.kind;
  if (opened.is_gpu || RequestedThreads() || std::getenv("OMP_NUM_THREADS") != nullptr) return;
  LOG(WARNING) << "--reproducible: the bits depend on the threads of each rank, whose default "
                  "changes with the ranks on a host; add --threads="
               << opened.threads << " to keep it";
}

// Opens the device, joins it to those of the other ranks, and calls run(Job&).
template <typename Run>
void WithJob(Team& team, const DeviceRequest& request, Run run) {
  const ReduceOptions reduce = ReduceOptionsFromFlags();
  const bool reproducible = BatchOptionsFromFlags().reproducible;
  OpenedDevice opened = OpenDevice(team, request);
  CheckFlagsSuit(opened.is_gpu);
  const std::string reducer = ConnectDevice(team, opened, reduce, reproducible);
  LOG(INFO) << "Using " << opened.device->Describe();
  if (!opened.is_gpu) LOG(INFO) << PinThreads(team.world(), request.cpu.threads);
  LOG_IF(INFO, team.size() > 1) << "Reducer: " << reducer;
  if (reproducible && team.rank() == 0) LogWhatBitsDependOn(opened);
  std::optional<TraceFile> trace;
  if (const auto path = TracePath()) trace.emplace(team, *path);
  Job job = JobFromFlags(team, *opened.device);
  job.tree = opened.tree.get();
  job.device_kind = opened.kind;
  run(job);
}

SolverDefinition SolverOf(const SolverFlags& flags) {
  SolverDefinition definition = ReadSolver(flags.path, flags.overrides);
  AlsoLookBeside(flags.path);
  return definition;
}

void RunTrain(const Host& host) {
  const SolverFlags solver = SolverFromFlags();
  DeviceRequest device = DeviceFromFlags(host.threads);
  RelaunchForGpus(host.team.world(), device);
  SignalHandlers signals(SignalEffectsFromFlags(), host.team.requests());
  const SolverDefinition definition = SolverOf(solver);
  AddSolverSettings(definition, host.team.rank() == 0, device);
  WithJob(host.team, device,
          [&](Job& job) { Train(job, definition, solver.request, [&] { signals.CatchStops(); }); });
}

void RunTest(const Host& host) {
  const ModelRequest request = ModelFromFlags(/*train_phase=*/false, /*needs_weights=*/true);
  WithJob(host.team, DeviceFromFlags(host.threads), [&](Job& job) { Score(job, request); });
}

void RunTime(const Host& host) {
  const ModelRequest request = ModelFromFlags(/*train_phase=*/true, /*needs_weights=*/false);
  WithJob(host.team, DeviceFromFlags(host.threads), [&](Job& job) { Time(job, request); });
}

void RunCheck(const Host& host) {
  const auto request = CheckFromFlags(host.team.world());
  const std::unique_ptr<Device> cpu = OpenCpu(host.team, DeviceFromFlags(host.threads));
  PlanningDevice device(*cpu);
  Job job = JobFromFlags(host.team, device);
  if (const auto* model = std::get_if<ModelCheck>(&request)) {
    CheckModel(job, *model);
    return;
  }
  const auto& [solver, syntax_only, ranks] = std::get<SolverCheckFlags>(request);
  const SolverDefinition definition = SolverOf(solver);
  if (syntax_only) {
    CheckSolverFields(job, definition);
  } else {
    CheckTraining(job, definition, solver.request, ranks);
  }
  LOG(INFO) << solver.path << ": no problems found";
}

void RunDeviceQuery(const Host& host) { QueryGpus(DeviceFromFlags(host.threads)); }

void RunDoctor(const Host& host) {
  const DoctorRequest request = DoctorFromFlags();
  Examine(host.team, *OpenDevice(host.team, DeviceFromFlags(host.threads)).device, request);
}

// Flags that several verbs take.
struct FlagGroup {
  std::string verbs;
  Names flags;
};
const FlagGroup kNetFlags = {
    "train, test, time and check",
    {"weights", "phase", "stage", "level", "threads", "optimize", "conv", "precision"}};
const FlagGroup kRunFlags = {"train, test and time",
                             {"compress", "powersgd_rank", "bucket_bytes", "tf32", "cuda_graph"}};
const FlagGroup kReduceFlags = {"train, test, time and doctor", {"reduce", "topology"}};
const FlagGroup kGpuFlags = {"train, test, time, doctor and device_query", {"gpu", "device"}};
const FlagGroup kJoinFlags = {"train, test, time, check, doctor and device_query",
                              {"interface", "connect_timeout", "timeout", "local_rank"}};
const std::vector<const FlagGroup*> kAllGroups = {&kNetFlags, &kRunFlags, &kReduceFlags, &kGpuFlags,
                                                  &kJoinFlags};

struct Verb {
  std::string name;
  std::string summary;
  Names flags;               // Its own.
  void (*run)(const Host&);  // Null if it joins no job.
  std::vector<const FlagGroup*> groups = kAllGroups;
};

const std::vector<Verb> kVerbs = {
    {"train",
     "train or fine-tune a net",
     {"solver", "global_batch", "reproducible", "snapshot", "resume", "set", "sigint_effect",
      "sighup_effect", "trace"},
     RunTrain},
    {"test", "score a model", {"model", "iterations"}, RunTest},
    {"time", "time a net's layers", {"model", "iterations", "trace"}, RunTime},
    {"check",
     "find the problems of a solver's job, or describe a net",
     {"solver", "global_batch", "reproducible", "snapshot", "resume", "set", "syntax_only", "ranks",
      "model", "input_shape", "json"},
     RunCheck,
     {&kNetFlags, &kJoinFlags}},
    {"doctor",
     "list a job's ranks, and measure the network between its hosts",
     {"megabytes", "slow_ratio", "threads"},
     RunDoctor,
     {&kReduceFlags, &kGpuFlags, &kJoinFlags}},
    {"device_query", "describe the GPUs", {}, RunDeviceQuery, {&kGpuFlags, &kJoinFlags}},
    {"ranktable",
     "print a rank table, or with --topology the planned node ranks",
     {"hosts", "topology"},
     nullptr,
     {}},
};

// Those of `caffe launch`, which stands before a verb.
const Names kLaunchFlags = {"nnodes",      "node_rank",  "nproc_per_node", "master_addr",
                            "master_port", "rank_table", "max_restarts"};

bool Takes(const Verb& verb, const std::string& flag) {
  const auto has = [&](const Names& flags) { return std::ranges::count(flags, flag) > 0; };
  return has(verb.flags) || std::ranges::any_of(verb.groups, has, &FlagGroup::flags);
}

const Verb& FindVerb(const Names& words) {
  constexpr const char* kFix =
      "use train, test, time or device_query, or check to try the files; see caffe --help";
  if (words.empty()) throw Error("", "no command was given", kFix);
  const auto verb = std::ranges::find(kVerbs, words[0], &Verb::name);
  if (verb == kVerbs.end()) {
    throw Error("", fmt::format("there is no command \"{}\"", words[0]), kFix);
  }
  if (words.size() > 1) {
    throw Error("", fmt::format("\"{}\" belongs to no flag", words[1]),
                "write --flag=VALUE, and put quotes around a value that has spaces");
  }
  return *verb;
}

void CheckFlags(const Verb& verb, const Names& given) {
  if (const auto flag = std::ranges::find_first_of(given, kLaunchFlags); flag != given.end()) {
    throw Error("--" + *flag, fmt::format("caffe {} does not take this flag", verb.name),
                fmt::format("remove it, or use caffe launch --{}=... {}", *flag, verb.name));
  }
  for (const Verb& other : kVerbs) {
    for (const std::string& flag : given) {
      if (Takes(other, flag) && !Takes(verb, flag)) {
        throw Error("--" + flag, fmt::format("caffe {} does not take this flag", verb.name),
                    fmt::format("remove it, or use caffe {}", other.name));
      }
    }
  }
}

// What is left for the ranks of `caffe launch`.
Arguments WithoutLaunch(const Arguments& arguments) {
  Arguments rest{.fault = arguments.fault};
  rest.words.assign(arguments.words.begin() + 1, arguments.words.end());
  for (size_t i = 0; i < arguments.flags.size(); ++i) {
    if (std::ranges::count(kLaunchFlags, arguments.flags[i]) > 0) continue;
    rest.flags.push_back(arguments.flags[i]);
    rest.values.push_back(arguments.values[i]);
  }
  return rest;
}

}  // namespace

std::string Usage() {
  std::string text =
      "usage: [mpirun -n RANKS] caffe COMMAND [FLAGS]\n"
      "       caffe launch [FLAGS OF LAUNCH] COMMAND [FLAGS]\n\n";
  for (const Verb& verb : kVerbs) {
    text += fmt::format("  {}: {}\n{}", verb.name, verb.summary, DescribeFlags(verb.flags));
  }
  text += "  launch: start this node's ranks of a command\n" + DescribeFlags(kLaunchFlags);
  for (const FlagGroup* group : kAllGroups) {
    text += fmt::format("  for {}:\n{}", group->verbs, DescribeFlags(group->flags));
  }
  return text;
}

bool HasVerb(const Arguments& arguments, std::string_view verb) {
  return !arguments.words.empty() && arguments.words[0] == verb;
}

void CheckCommand(const Arguments& arguments) {
  if (arguments.fault) throw Error(*arguments.fault);
  const Verb& verb = FindVerb(arguments.words);
  CheckFlags(verb, arguments.flags);
  CheckFlagValues(arguments.flags);
  if (verb.run == RunDoctor) DoctorFromFlags();  // So that a bad flag is no fault of the network.
}

void RunVerb(const Arguments& arguments, Team& team, int threads) {
  const Verb& verb = FindVerb(arguments.words);
  for (const std::string& line : team.Describe()) LOG(INFO) << line;
  CheckLocalRankFlag(team.world());
  RequireSameSettings(team, {{"the command", verb.name}});
  RequireSameSettings(team, SharedFlags());
  verb.run({team, threads});
}

int RunLaunch(const Arguments& arguments) {
  const Arguments command = WithoutLaunch(arguments);
  CheckCommand(command);
  if (FindVerb(command.words).run == nullptr) {
    throw Error("", fmt::format("caffe {} has no ranks to launch", command.words[0]),
                "leave the word launch out");
  }
  Names words = command.words;
  for (size_t i = 0; i < command.flags.size(); ++i) {
    words.push_back(fmt::format("--{}={}", command.flags[i], command.values[i]));
  }
  const LaunchRequest request = LaunchFromFlags();
  if (request.max_restarts > 0) {
    if (!HasVerb(command, "train")) {
      throw Error("--max_restarts", fmt::format("caffe {} has nothing to resume", command.words[0]),
                  "remove it, or use caffe train");
    }
    // From the first start on, since the launchers of a job need not have restarted equally often.
    words.emplace_back("--resume");
  }
  return Launch(request, words);
}

}  // namespace doppio
