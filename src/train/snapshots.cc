#include "train/snapshots.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/logging.h"
#include "base/progress.h"
#include "format/atomic_file.h"
#include "train/parameter_values.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// Without a prefix, or with a folder as one, the solver file lends its name.
std::string PrefixOf(const SolverDefinition& definition) {
  const std::string& prefix = definition.solver.snapshot_prefix();
  fs::path solver = definition.path;
  std::error_code ignored;
  if (prefix.empty()) return solver.replace_extension();
  if (prefix.ends_with('/') || fs::is_directory(prefix, ignored)) return prefix / solver.stem();
  return prefix;
}

// A step checks its gradients, and finite ones can still make a weight overflow.
void RequireFinite(const std::vector<LayerWeights>& layers, int iteration) {
  const auto is_finite = [](const std::optional<StoredBlob>& blob) {
    return !blob || std::ranges::all_of(blob->data, [](float x) { return std::isfinite(x); });
  };
  for (const LayerWeights& layer : layers) {
    if (std::ranges::all_of(layer.blobs, is_finite)) continue;
    throw Error("",
                fmt::format("layer \"{}\" has weights that are not finite at iteration {}, so no "
                            "snapshot is written",
                            layer.name, iteration),
                "lower base_lr, and resume from an earlier snapshot");
  }
}

std::vector<StoredBlob> ExportHistory(const Job& job, const SolverSpec& solver) {
  std::vector<StoredBlob> history;
  for (int depth = 0; depth < HistoryDepth(solver.rule.kind); ++depth) {
    for (int index = 0; index < solver.parameters; ++index) {
      history.push_back(
          ExportBlob(job, Space::kHistory, job.parameters[index], depth * job.parameters.floats()));
    }
  }
  return history;
}

void Write(const SnapshotSeries& series, int keep, caffe::NetParameter net,
           std::vector<LayerWeights> layers, SolverState state) {
  const int iteration = state.iteration;
  series.Write(std::move(net), std::move(layers), std::move(state));
  // Only now: DIGITS expects these lines together, and takes them to mean that both files exist.
  const char* format = series.hdf5() ? "HDF5" : "binary proto";
  LOG(INFO) << "Snapshotting to " << format << " file " << series.WeightsPath(iteration);
  LOG(INFO) << "Snapshotting solver state to " << format << " file " << series.StatePath(iteration);
  if (keep > 0) series.KeepLast(keep, iteration);
}

}  // namespace

SnapshotSeries SnapshotsOf(const SolverDefinition& definition) {
  return {PrefixOf(definition),
          definition.solver.snapshot_format() == caffe::SolverParameter::HDF5};
}

bool WantsSnapshots(const caffe::SolverParameter& solver) {
  return solver.snapshot() > 0 || solver.snapshot_minutes() > 0 || solver.snapshot_after_train();
}

SnapshotWriter::SnapshotWriter(const Job& job, const SolverDefinition& definition)
    : job_(job), series_(SnapshotsOf(definition)), keep_(definition.solver.snapshot_keep()) {
  if (!job.is_root() || !WantsSnapshots(definition.solver)) return;
  series_.RemoveDrafts();
  PrepareOutputPath(series_.StatePath(definition.solver.max_iter()),
                    definition.origin.Where("snapshot_prefix"));
}

SnapshotWriter::~SnapshotWriter() {
  try {
    Wait();
  } catch (const std::exception& failure) {
    LOG(ERROR) << MessageOf(failure);
  }
}

void SnapshotWriter::Start(SolverState state, const SolverSpec& solver, const Net& train_net) {
  if (!job_.is_root()) return;
  Wait();
  const PhaseScope phase(Phase::kSnapshotting);
  std::vector<LayerWeights> layers = ExportWeights(
      job_, train_net, {.repeat_shared = !series_.hdf5(), .with_diff = solver.rule.keep_step});
  RequireFinite(layers, state.iteration);
  state.history = ExportHistory(job_, solver);
  write_ = std::async(std::launch::async, Write, series_, keep_, train_net.definition().net,
                      std::move(layers), std::move(state));
}

void SnapshotWriter::Check() {
  if (write_.valid() && write_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    write_.get();
  }
}

void SnapshotWriter::Wait() {
  if (!write_.valid()) return;
  const PhaseScope phase(Phase::kSnapshotting);
  write_.get();
}

}  // namespace doppio
