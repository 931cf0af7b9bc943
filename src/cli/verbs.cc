#include "cli/verbs.h"

#include <fmt/core.h>
#include <gflags/gflags.h>
#include <glog/logging.h>

#include <algorithm>

#include "base/text.h"
#include "device/cpu/cpu_device.h"
#include "train/commands.h"

// NOLINTBEGIN(readability-identifier-naming)
DEFINE_string(solver, "", "the solver's prototxt");
DEFINE_string(model, "", "the net's prototxt");
DEFINE_string(weights, "", ".caffemodel files to start from, separated by commas");
DEFINE_string(snapshot, "", "a .solverstate to resume from");
DEFINE_string(set, "", "solver fields to override, such as \"max_iter: 1000 base_lr: 0.01\"");
DEFINE_int32(iterations, 50, "batches to run");
DEFINE_string(phase, "", "TRAIN or TEST");
DEFINE_string(stage, "", "the net's stages, separated by commas");
DEFINE_int32(level, 0, "the net's level");
DEFINE_string(gpu, "", "refused: this build has no GPU back end");
DEFINE_int32(threads, 0,
             "threads of each rank (default: OMP_NUM_THREADS, else its share of cores)");
DEFINE_string(reduce, "auto", "how ranks add their gradients: auto, root or allreduce");
DEFINE_int64(bucket_bytes, doppio::kDefaultBucketBytes, "bytes of gradients in one collective");
DEFINE_bool(optimize, true, "false runs the plain Plan: no fusion, and simple kernels");
DEFINE_string(conv, "auto", "the convolutions' algorithm: auto, onednn, gemm or winograd");
// NOLINTEND(readability-identifier-naming)

namespace doppio {
namespace {

using Names = std::vector<std::string>;

gflags::CommandLineFlagInfo FlagInfo(const std::string& name) {
  return gflags::GetCommandLineFlagInfoOrDie(name.c_str());
}

bool IsGiven(const char* flag) { return !FlagInfo(flag).is_default; }

std::string Required(const char* flag, const std::string& value) {
  if (!value.empty()) return value;
  throw Error(fmt::format("--{}", flag), "this flag is needed",
              fmt::format("add --{}=FILE ({})", flag, FlagInfo(flag).description));
}

NetChoice ChoiceFromFlags() {
  return {Split(FLAGS_stage, ','), IsGiven("level") ? std::optional(FLAGS_level) : std::nullopt};
}

bool IsTrainPhase(bool by_default) {
  if (FLAGS_phase.empty()) return by_default;
  if (FLAGS_phase == "TRAIN" || FLAGS_phase == "TEST") return FLAGS_phase == "TRAIN";
  throw Error("--phase", fmt::format("there is no phase \"{}\"", FLAGS_phase), "use TRAIN or TEST");
}

ModelRequest ModelFromFlags(bool train_phase) {
  if (FLAGS_iterations < 1) {
    throw Error("--iterations", fmt::format("it is {}", FLAGS_iterations), "make it at least 1");
  }
  return {Required("model", FLAGS_model), Split(FLAGS_weights, ','), FLAGS_iterations,
          IsTrainPhase(train_phase), ChoiceFromFlags()};
}

void RunTrain(Job& job) {
  if (!FLAGS_snapshot.empty() && !FLAGS_weights.empty()) {
    throw Error("--snapshot", "it cannot go with --weights",
                "give --snapshot to resume a run, or --weights to start one from those weights");
  }
  if (!IsTrainPhase(true)) {
    throw Error("--phase", "training runs in phase TRAIN", "remove it, or use caffe test");
  }
  Train(job, {Required("solver", FLAGS_solver), FLAGS_set, Split(FLAGS_weights, ','),
              FLAGS_snapshot, ChoiceFromFlags()});
}

void RunTest(Job& job) {
  const ModelRequest request = ModelFromFlags(/*train_phase=*/false);
  Required("weights", request.weights.empty() ? "" : FLAGS_weights);
  Score(job, request);
}

void RunTime(Job& job) { Time(job, ModelFromFlags(/*train_phase=*/true)); }

struct Verb {
  std::string name;
  std::string summary;
  Names flags;  // Beside those that all verbs take.
  void (*run)(Job&);
};

const std::vector<Verb> kVerbs = {
    {"train", "train or fine-tune a net", {"solver", "snapshot", "set"}, RunTrain},
    {"test", "score a model", {"model", "iterations"}, RunTest},
    {"time", "time a net's layers", {"model", "iterations"}, RunTime},
};
const Names kCommonFlags = {"weights", "phase",        "stage",    "level", "threads",
                            "reduce",  "bucket_bytes", "optimize", "conv",  "gpu"};

const Verb& FindVerb(const Names& words) {
  constexpr const char* kFix = "use train, test or time; see caffe --help";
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
    for (const std::string& flag : other.flags) {
      if (std::ranges::count(given, flag) > 0 && std::ranges::count(verb.flags, flag) == 0) {
        throw Error("--" + flag, fmt::format("caffe {} does not take this flag", verb.name),
                    fmt::format("remove it, or use caffe {}", other.name));
      }
    }
  }
  // These take lists, so one who repeats them means both values, and gflags would keep the last.
  for (const std::string flag : {"set", "weights", "stage"}) {
    if (std::ranges::count(given, flag) < 2) continue;
    throw Error("--" + flag, "it is given more than once",
                fmt::format("give all its values at once, separated by {}",
                            flag == "set" ? "spaces" : "commas"));
  }
  if (!FLAGS_gpu.empty()) {
    throw Error("--gpu", "this build has no GPU back end", "remove the flag to run on the CPU");
  }
  if (FLAGS_bucket_bytes < 4) {
    throw Error("--bucket_bytes", fmt::format("it is {}", FLAGS_bucket_bytes),
                "make it at least 4, the size of one gradient");
  }
  if (!FLAGS_optimize && FLAGS_conv != "auto") {
    throw Error("--conv", "the plain Plan has only one algorithm",
                "remove it, or --optimize=false");
  }
}

std::string DescribeFlags(const Names& flags) {
  std::string text;
  for (const std::string& name : flags) {
    const gflags::CommandLineFlagInfo flag = FlagInfo(name);
    const bool has_default = !flag.default_value.empty() && flag.default_value != "0";
    text += fmt::format("    --{:14}{}{}\n", name, flag.description,
                        has_default ? fmt::format(" (default: {})", flag.default_value) : "");
  }
  return text;
}

}  // namespace

std::string Usage() {
  std::string text = "usage: [mpirun -n RANKS] caffe COMMAND [FLAGS]\n\n";
  for (const Verb& verb : kVerbs) {
    text += fmt::format("  {}: {}\n{}", verb.name, verb.summary, DescribeFlags(verb.flags));
  }
  return text + "  for all commands:\n" + DescribeFlags(kCommonFlags);
}

std::optional<int> RequestedThreads() {
  return IsGiven("threads") ? std::optional(FLAGS_threads) : std::nullopt;
}

void RunVerb(const Arguments& arguments, Team& team, int threads) {
  const Verb& verb = FindVerb(arguments.words);
  CheckFlags(verb, arguments.flags);
  const std::string_view reducer = team.UseReduceMethod(ParseReduceMethod(FLAGS_reduce));
  const std::unique_ptr<Device> device =
      MakeCpuDevice({.threads = threads,
                     .tuned = FLAGS_optimize,
                     .convolution = ParseConvolutionAlgorithm(FLAGS_conv)});
  LOG(INFO) << "Using " << device->Describe();
  LOG_IF(INFO, team.size() > 1) << fmt::format(
      "{} ranks, started by {}; {} on host {}; reducer: {}", team.size(),
      LauncherName(team.world().launcher), team.world().local_size, team.world().host, reducer);
  Job job{.team = team,
          .device = *device,
          .optimize = FLAGS_optimize,
          .bucket_bytes = FLAGS_bucket_bytes};
  verb.run(job);
}

}  // namespace doppio
