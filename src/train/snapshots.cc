#include "train/snapshots.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "format/atomic_file.h"
#include "format/input_path.h"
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

void RequireFiniteWeights(const Job& job, int iteration) {
  for (int index = 0; index < job.parameters.size(); ++index) {
    const Parameter& parameter = job.parameters[index];
    if (std::ranges::all_of(job.device.Read(Space::kParameters, parameter.range),
                            [](float value) { return std::isfinite(value); })) {
      continue;
    }
    throw Error("",
                fmt::format("layer \"{}\" has weights that are not finite at iteration {}, so no "
                            "snapshot is written",
                            parameter.layer, iteration),
                "lower base_lr, and resume from an earlier snapshot");
  }
}

}  // namespace

Resumption::Resumption(const Job& job, const std::string& path) : path_(FindInput(path)) {
  if (!job.is_root()) return;
  LOG(INFO) << "Resuming from " << path_;
  state_ = ReadSolverState(path_);
  if (state_.learned_net.empty()) {
    throw Error(path_, "it names no file of weights",
                "resume from a state that `caffe train` wrote");
  }
  const fs::path beside = fs::path(path_).parent_path() / fs::path(state_.learned_net).filename();
  std::error_code ignored;
  if (fs::exists(beside, ignored)) {
    state_.learned_net = beside;
  } else if (!fs::exists(FindInput(state_.learned_net), ignored)) {
    throw Error(path_, fmt::format("its weights \"{}\" are missing", state_.learned_net),
                "put that file in the same folder as the state");
  }
}

void Resumption::CopyHistory(const Job& job, const SolverSpec& solver,
                             std::span<float> history) const {
  constexpr const char* kFix =
      "resume with the net and the solver type that wrote it, or start anew with --weights";
  const int blobs = solver.parameters * HistoryDepth(solver.rule.kind);
  if (std::ssize(state_.history) != blobs) {
    throw Error(path_,
                fmt::format("it has {} blobs of history, but this net and solver need {}",
                            state_.history.size(), blobs),
                kFix);
  }
  for (int index = 0; index < blobs; ++index) {
    const Parameter& parameter = job.parameters[index % solver.parameters];
    const StoredBlob& blob = state_.history[index];
    if (!blob.Fits(parameter.shape)) {
      throw Error(path_,
                  fmt::format("its history for layer \"{}\" is {}, but the layer's blob is {}",
                              parameter.layer, blob.shape.ToString(), parameter.shape.ToString()),
                  kFix);
    }
    const int64_t begin =
        index / solver.parameters * job.parameters.floats() + parameter.range.begin;
    std::ranges::copy(blob.data, history.begin() + begin);
  }
}

SolverPosition Resumption::Restore(Job& job, const SolverSpec& solver,
                                   const std::vector<Net*>& nets) const {
  const auto broadcast = [&](auto& value) {
    job.team.Broadcast(std::as_writable_bytes(std::span(&value, 1)));
  };
  std::vector<float> history(HistoryDepth(solver.rule.kind) * job.parameters.floats());
  if (job.is_root()) CopyHistory(job, solver, history);
  ShareWithAllRanks(job, Space::kHistory, history);

  SolverPosition position{state_.iteration, state_.current_step};
  broadcast(position);
  for (size_t i = 0; i < nets.size(); ++i) {
    NetInputs& inputs = nets[i]->inputs();
    if (i < state_.progress.size()) inputs.Restore(state_.progress[i]);
    NetProgress progress = inputs.progress();  // It now has the same layers on all ranks.
    broadcast(progress.shards);
    for (auto& [name, records] : progress.records) broadcast(records);
    inputs.Restore(progress);
  }
  return position;
}

SnapshotWriter::SnapshotWriter(const Job& job, const SolverDefinition& definition)
    : job_(job),
      prefix_(PrefixOf(definition)),
      hdf5_(definition.solver.snapshot_format() == caffe::SolverParameter::HDF5) {
  const caffe::SolverParameter& solver = definition.solver;
  if (job.is_root() && (solver.snapshot() > 0 || solver.snapshot_after_train())) {
    PrepareOutputPath(fmt::format("{}_iter_{}.solverstate.h5", prefix_, solver.max_iter()),
                      definition.origin.Where("snapshot_prefix"));
  }
}

void SnapshotWriter::Write(const SolverPosition& position, const SolverSpec& solver,
                           const std::vector<Net*>& nets) const {
  if (!job_.is_root()) return;
  RequireFiniteWeights(job_, position.iteration);
  const auto path_of = [&](const char* kind) {
    return fmt::format("{}_iter_{}.{}{}", prefix_, position.iteration, kind, hdf5_ ? ".h5" : "");
  };
  const char* format = hdf5_ ? "HDF5" : "binary proto";
  SolverState state{.iteration = position.iteration,
                    .current_step = position.current_step,
                    .learned_net = path_of("caffemodel"),
                    .random_seed = job_.seed};
  LOG(INFO) << "Snapshotting to " << format << " file " << state.learned_net;
  WriteWeights(
      state.learned_net, nets[0]->definition().net,
      ExportWeights(job_, *nets[0], {.repeat_shared = !hdf5_, .with_diff = solver.rule.keep_step}));

  for (int depth = 0; depth < HistoryDepth(solver.rule.kind); ++depth) {
    for (int index = 0; index < solver.parameters; ++index) {
      state.history.push_back(ExportBlob(job_, Space::kHistory, job_.parameters[index],
                                         depth * job_.parameters.floats()));
    }
  }
  for (Net* net : nets) state.progress.push_back(net->inputs().progress());
  WriteSolverState(path_of("solverstate"), state);
  // Only now: DIGITS takes this line to mean that both files are ready.
  LOG(INFO) << "Snapshotting solver state to " << format << " file " << path_of("solverstate");
}

}  // namespace doppio
