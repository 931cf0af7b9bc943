#include "train/resumption.h"

#include <fmt/core.h>
#include <glog/logging.h>

#include <algorithm>
#include <filesystem>

#include "format/input_path.h"
#include "train/parameter_values.h"
#include "train/snapshots.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

template <typename Value>
void Broadcast(Team& team, Value& value) {
  team.Broadcast(std::as_writable_bytes(std::span(&value, 1)));
}

// Beside the state first: if the two were moved, a later run may have written other weights where
// the state says.
std::string FindWeights(const std::string& path, const SolverState& state) {
  if (state.learned_net.empty()) {
    throw Error(path, "it names no file of weights",
                "resume from a state that `caffe train` wrote");
  }
  const fs::path beside = fs::path(path).parent_path() / fs::path(state.learned_net).filename();
  std::error_code ignored;
  if (fs::exists(beside, ignored)) return beside;
  if (fs::exists(FindInput(state.learned_net), ignored)) return state.learned_net;
  throw Error(path, fmt::format("its weights \"{}\" are missing", state.learned_net),
              "put that file in the same folder as the state");
}

void RequireOwnWeights(const std::string& path, const SolverState& state) {
  const std::optional<uint32_t> checksum = CheckWeights(state.learned_net);
  if (!state.weights_checksum || checksum == state.weights_checksum) return;
  if (checksum) {
    throw Error(
        path, fmt::format("\"{}\" holds other weights than it was written with", state.learned_net),
        "put its own weights beside it, or start from these with --weights");
  }
  LOG(WARNING) << state.learned_net << " was saved again by another program, so it cannot be "
               << "checked against " << path;
}

}  // namespace

std::optional<Resumption> Resumption::For(const Job& job, const SolverDefinition& definition,
                                          const TrainRequest& request) {
  Resumption resumption;
  if (request.resume) {
    resumption.is_own_ = job.is_root() && resumption.ReadNewest(definition);
    Broadcast(job.team, resumption.is_own_);
  }
  if (!resumption.is_own_ && request.snapshot.empty()) return std::nullopt;
  if (!resumption.is_own_ && job.is_root()) resumption.Read(FindInput(request.snapshot));
  LOG_IF(INFO, job.is_root()) << "Resuming from " << resumption.path_;
  return resumption;
}

void Resumption::Read(const std::string& path) {
  path_ = path;
  state_ = ReadSolverState(path);
  state_.learned_net = FindWeights(path, state_);
  RequireOwnWeights(path, state_);
}

bool Resumption::ReadNewest(const SolverDefinition& definition) {
  const SnapshotSeries series = SnapshotsOf(definition);
  for (const std::string& path : series.States()) {
    try {
      Read(path);
      return true;
    } catch (const LaterVersion&) {
      throw;  // To go on from an earlier one would write over it.
    } catch (const Error& error) {
      const bool is_other = !error.where().empty() && error.where() != path;
      LOG(WARNING) << fmt::format("Passing over {}: {}{}", path,
                                  is_other ? fmt::format("{}: ", error.where()) : "",
                                  error.cause());
    }
  }
  LOG(INFO) << "Nothing to resume: there is no whole snapshot under " << series.prefix();
  return false;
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
  std::vector<float> history(HistoryDepth(solver.rule.kind) * job.parameters.floats());
  if (job.is_root()) CopyHistory(job, solver, history);
  ShareWithAllRanks(job, Space::kHistory, history);

  SolverPosition position{state_.iteration, state_.current_step, state_.tests_done};
  Broadcast(job.team, position);
  for (size_t i = 0; i < nets.size(); ++i) {
    NetInputs& inputs = nets[i]->inputs();
    if (i < state_.progress.size()) inputs.Restore(state_.progress[i]);
    NetProgress progress = inputs.progress();  // It now has the same layers on all ranks.
    Broadcast(job.team, progress.shards);
    for (auto& [name, records] : progress.records) Broadcast(job.team, records);
    inputs.Restore(progress);
  }
  return position;
}

}  // namespace doppio
