#include <fmt/core.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/home_folder.h"
#include "base/text.h"
#include "infer/features.h"
#include "runtime/open_job.h"
#include "tool_main.h"

DEFINE_string(stage, "", "The net's stages, separated by commas.");
DEFINE_int32(level, 0, "The net's level.");
DEFINE_int32(threads, 0, "By default OMP_NUM_THREADS, else one for each core.");

namespace doppio {
namespace {

std::optional<int64_t> BatchesOf(const std::string& text) {
  if (text == "all") return std::nullopt;
  const std::optional<int> batches = ParseInt(text);
  if (batches && *batches > 0) return batches;
  throw Error("BATCHES", fmt::format("\"{}\" is not a number of batches", text),
              "give a whole number from 1 up, or \"all\" for each record once");
}

std::optional<Backend> BackendOf(const std::string& type) {
  if (type == "npy") return std::nullopt;
  if (type == "lmdb" || type == "leveldb") return ParseBackend(type, "TYPE");
  throw Error("TYPE", fmt::format("there is no output type \"{}\"", type),
              "use lmdb, leveldb or npy");
}

// Returns the GPU that the arguments name, in the form of --gpu, or "" for the CPU.
std::string GpuOf(const std::vector<std::string>& arguments) {
  if (arguments.size() < 7 || arguments[6] == "CPU") return "";
  if (arguments[6] != "GPU") {
    throw Error("", fmt::format("there is no device \"{}\"", arguments[6]), "use CPU or GPU");
  }
  return arguments.size() > 7 ? arguments[7] : "0";
}

void CheckOutputs(const FeatureRequest& request) {
  if (request.blobs.empty() || request.blobs.size() != request.outputs.size()) {
    throw Error("",
                fmt::format("there are {} blob name(s) and {} output(s)", request.blobs.size(),
                            request.outputs.size()),
                "give an output for each blob, both separated by commas");
  }
  std::set<std::filesystem::path> paths;
  for (const std::string& output : request.outputs) {
    if (paths.insert((std::filesystem::absolute(output) / "").lexically_normal()).second) continue;
    throw Error(output, "it is the output of two blobs", "give each blob a path of its own");
  }
}

void Extract(const std::vector<std::string>& arguments) {
  // The members are set one by one: GCC 12 destroys a nested aggregate twice if a later member
  // throws.
  FeatureRequest request;
  request.model.weights = Split(arguments[0], ',');
  request.model.model = arguments[1];
  request.blobs = Split(arguments[2], ',');
  request.outputs = Split(arguments[3], ',');
  std::ranges::transform(request.outputs, request.outputs.begin(), ExpandHome);
  request.batches = BatchesOf(arguments[4]);
  request.backend = BackendOf(arguments[5]);
  request.model.choice.stages = Split(FLAGS_stage, ',');
  if (!gflags::GetCommandLineFlagInfoOrDie("level").is_default) {
    request.model.choice.level = FLAGS_level;
  }
  CheckOutputs(request);
  if (request.model.weights.empty()) throw Error("WEIGHTS", "it is empty", "name a .caffemodel");
  const World world = DetectWorld();
  if (world.size > 1) {
    throw Error("", "all ranks would write the same outputs", "run it without mpirun or srun");
  }
  const std::optional<int> threads =
      FLAGS_threads == 0 ? std::nullopt : std::optional(FLAGS_threads);
  const CoreShare cores = ClaimCores(world, threads);
  Team team(world, cores);
  const std::string gpu = GpuOf(arguments);
  OpenJob job(
      team,
      {.device = {.gpu_flag = gpu.empty() ? "" : "GPU", .gpu_list = gpu, .cpu = {cores.threads}}});
  ExtractFeatures(job.job(), request);
}

}  // namespace
}  // namespace doppio

int main(int argc, char** argv) {
  const doppio::Tool tool{
      .usage = "extract_features WEIGHTS NET BLOB[,...] OUTPUT[,...] BATCHES TYPE [CPU|GPU [ID]]",
      .description =
          "Runs the net in phase TEST, and writes each blob to its output.\n"
          "  BATCHES  how many to run, or \"all\" for each record of the net's data once\n"
          "  TYPE     lmdb or leveldb: a float Datum for each sample; npy: one NumPy array",
      .min_arguments = 6,
      .max_arguments = 8,
      .run = doppio::Extract};
  return doppio::RunTool(tool, argc, argv);
}
