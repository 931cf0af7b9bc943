#include "cli/verbs.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>

#include "cli/flags.h"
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

// Opens the device, joins it to those of the other ranks, and calls run(Job&).
template <typename Run>
void WithJob(Team& team, const DeviceRequest& request, Run run) {
  const ReduceOptions reduce = ReduceOptionsFromFlags();
  const auto [device, is_gpu] = OpenDevice(team, request);
  CheckFlagsSuit(is_gpu);
  const std::string reducer = team.UseReduceMethod(reduce, is_gpu);
  LOG(INFO) << "Using " << device->Describe();
  if (!is_gpu) LOG(INFO) << PinThreads(team.world(), request.cpu.threads);
  if (team.size() > 1) {
    device->Connect(team.exchange());
    LOG(INFO) << "Reducer: " << reducer;
  }
  std::optional<TraceFile> trace;
  if (const auto path = TracePath()) trace.emplace(team, *path);
  Job job = JobFromFlags(team, *device);
  run(job);
}

void RunTrain(const Host& host) {
  const SolverFlags solver = SolverFromFlags();
  DeviceRequest device = DeviceFromFlags(host.threads);
  RelaunchForGpus(host.team.world(), device);
  const SolverDefinition definition = ReadSolver(solver.path, solver.overrides);
  AddSolverSettings(definition, host.team.rank() == 0, device);
  WithJob(host.team, device, [&](Job& job) { Train(job, definition, solver.request); });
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
  const SolverDefinition definition = ReadSolver(solver.path, solver.overrides);
  if (syntax_only) {
    CheckSolverFields(job, definition);
  } else {
    CheckTraining(job, definition, solver.request, ranks);
  }
  LOG(INFO) << solver.path << ": no problems found";
}

void RunDeviceQuery(const Host& host) { QueryGpus(DeviceFromFlags(host.threads)); }

// Flags that several verbs take.
struct FlagGroup {
  std::string verbs;
  Names flags;
};
const FlagGroup kNetFlags = {
    "train, test, time and check",
    {"weights", "phase", "stage", "level", "threads", "optimize", "conv", "precision"}};
const FlagGroup kRunFlags = {
    "train, test and time",
    {"reduce", "compress", "powersgd_rank", "bucket_bytes", "tf32", "cuda_graph"}};
const FlagGroup kGpuFlags = {"train, test, time and device_query", {"gpu", "device"}};
const std::vector<const FlagGroup*> kAllGroups = {&kNetFlags, &kRunFlags, &kGpuFlags};

struct Verb {
  std::string name;
  std::string summary;
  Names flags;  // Its own.
  void (*run)(const Host&);
  std::vector<const FlagGroup*> groups = kAllGroups;
};

const std::vector<Verb> kVerbs = {
    {"train", "train or fine-tune a net", {"solver", "snapshot", "set", "trace"}, RunTrain},
    {"test", "score a model", {"model", "iterations"}, RunTest},
    {"time", "time a net's layers", {"model", "iterations", "trace"}, RunTime},
    {"check",
     "find the problems of a solver's job, or describe a net",
     {"solver", "snapshot", "set", "syntax_only", "ranks", "model", "input_shape", "json"},
     RunCheck,
     {&kNetFlags}},
    {"device_query", "describe the GPUs", {}, RunDeviceQuery, {&kGpuFlags}},
};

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
  for (const Verb& other : kVerbs) {
    for (const std::string& flag : given) {
      if (Takes(other, flag) && !Takes(verb, flag)) {
        throw Error("--" + flag, fmt::format("caffe {} does not take this flag", verb.name),
                    fmt::format("remove it, or use caffe {}", other.name));
      }
    }
  }
}

}  // namespace

std::string Usage() {
  std::string text = "usage: [mpirun -n RANKS] caffe COMMAND [FLAGS]\n\n";
  for (const Verb& verb : kVerbs) {
    text += fmt::format("  {}: {}\n{}", verb.name, verb.summary, DescribeFlags(verb.flags));
  }
  for (const FlagGroup* group : kAllGroups) {
    text += fmt::format("  for {}:\n{}", group->verbs, DescribeFlags(group->flags));
  }
  return text;
}

void RunVerb(const Arguments& arguments, Team& team, int threads) {
  const Verb& verb = FindVerb(arguments.words);
  CheckFlags(verb, arguments.flags);
  CheckFlagValues(arguments.flags);
  for (const std::string& line : team.Describe()) LOG(INFO) << line;
  verb.run({team, threads});
}

}  // namespace doppio
