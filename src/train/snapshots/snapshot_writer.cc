#include "train/snapshots/snapshot_writer.h"

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <utility>

#include "base/logging.h"
#include "base/progress.h"
#include "format/io/atomic_file.h"
#include "format/io/output_guard.h"
#include "format/prototxt/solver_definition.h"
#include "format/weights/state_writer.h"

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

}  // namespace

SnapshotSeries SnapshotsOf(const SolverDefinition& definition) {
  return {PrefixOf(definition),
          definition.solver.snapshot_format() == caffe::SolverParameter::HDF5};
}

struct SnapshotWriter::Drafts {
  Drafts(const SnapshotSeries& series, int its_iteration)
      : iteration(its_iteration),
        weights(series.WeightsPath(iteration), series.draft_family()),
        state(series.StatePath(iteration), series.draft_family()) {}

  int iteration;
  proto::StateLabel label;
  DraftFile weights;
  DraftFile state;
  int best_iteration = -1;
  std::optional<DraftFile> best;  // The copy of `weights`, if they have scored best.
};

SnapshotWriter::SnapshotWriter(const Job& job, const SolverDefinition& definition,
                               std::string spared)
    : job_(job),
      series_(SnapshotsOf(definition)),
      where_(definition.origin.Where("snapshot_prefix")),
      keep_(definition.solver.snapshot_keep()),
      spared_(std::move(spared)) {
  if (!job.is_root() || !WantsSnapshots(definition.solver)) return;
  PrepareOutputPath(series_.StatePath(definition.solver.max_iter()), where_);
}

SnapshotWriter::~SnapshotWriter() {
  try {
    Wait();
  } catch (const std::exception& failure) {
    LOG(ERROR) << MessageOf(failure);
  }
}

void SnapshotWriter::Claim() {
  if (!job_.is_root() || claim_) return;
  PrepareOutputPath(series_.ClaimPath(), where_);
  claim_.emplace(series_, where_);
}

void SnapshotWriter::Begin(const proto::Run& run, const SnapshotContent& content) {
  run_ = run;
  claim_->Start(run, HasSavedFrom(0));
  content_.emplace(content);
}

void SnapshotWriter::Start(SolverState state, SnapshotKind kind) {
  if (!job_.is_root()) return;
  Wait();
  const PhaseScope phase(Phase::kSnapshotting);
  if (claim_->is_left_to_parent()) {
    claim_->Acquire(series_, where_);
    claim_->Start(run_, HasSavedFrom(0));
  }
  // The file system's cache serves as the copy that lets training go on.
  std::unique_ptr<Drafts> drafts = Draft(std::move(state), kind, ReaderOf(job_.device));
  write_ = ProcessOwned<std::future<void>>(new std::future(std::async(
      std::launch::async, [this, kind](std::unique_ptr<Drafts> own) { Finish(*own, kind); },
      std::move(drafts))));
}

void SnapshotWriter::Check() {
  if (is_writing() && write_->wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    std::exchange(write_, nullptr)->get();
  }
}

void SnapshotWriter::Wait() {
  if (!is_writing()) return;
  const PhaseScope phase(Phase::kSnapshotting);
  std::exchange(write_, nullptr)->get();
}

void SnapshotWriter::WriteInStandby(const SolverState& state, const SpaceReader& read) {
  if (claim_->is_exclusive()) series_.RemoveDrafts();
  if (!HasSavedFrom(state.iteration)) Publish(*Draft(state, SnapshotKind::kRescue, read));
}

bool SnapshotWriter::HasSavedFrom(int iteration) const {
  return std::ranges::any_of(series_.List(), [&](const SnapshotSeries::Entry& entry) {
    return entry.run() == run_.id() && entry.iteration >= iteration && !entry.label.only_if_named();
  });
}

std::unique_ptr<SnapshotWriter::Drafts> SnapshotWriter::Draft(SolverState state, SnapshotKind kind,
                                                              const SpaceReader& read) const {
  auto drafts = std::make_unique<Drafts>(series_, state.iteration);
  const WeightsForm form{series_.hdf5(), content_->has_diff() && kind != SnapshotKind::kRescue};
  state.learned_net = drafts->weights.path();
  state.weights_checksum =
      WriteWeights(content_->Weights(read, form, state.iteration), drafts->weights);
  drafts->best_iteration = state.best.iteration;
  if (state.best.iteration == state.iteration) {
    WriteWeights(content_->Weights(read, form, state.iteration),
                 drafts->best.emplace(series_.BestPath(), series_.draft_family()));
  }
  *drafts->label.mutable_run() = run_;
  drafts->label.set_rolling(kind == SnapshotKind::kRolling || state.only_if_named);
  drafts->label.set_only_if_named(state.only_if_named);
  drafts->label.set_weights_checksum(*state.weights_checksum);
  WriteState({state, content_->History(read), drafts->label,
              content_->TrainingWeights(read, state.iteration)},
             drafts->state);
  return drafts;
}

std::vector<std::string> SnapshotWriter::Publish(Drafts& drafts) {
  // Until all are on disk, a failure leaves all earlier files as they were.
  drafts.weights.Sync();
  drafts.state.Sync();
  if (drafts.best) drafts.best->Sync();
  std::vector<std::string> moved =
      series_.MoveOthersAside(drafts.iteration, drafts.label, drafts.best.has_value());
  drafts.weights.Publish();
  // A run that is killed before its state has a name repeats the test, and so this copy.
  if (drafts.best) drafts.best->Publish();
  drafts.state.Publish();
  if (!drafts.label.only_if_named()) claim_->NoteSaved();
  return moved;
}

void SnapshotWriter::Finish(Drafts& drafts, SnapshotKind kind) {
  const std::vector<std::string> moved = Publish(drafts);
  const ForkDelay delay;  // A child must not find the log locked.
  for (const std::string& path : moved) {
    const bool is_best = fs::path(path).filename() == fs::path(series_.BestPath()).filename();
    LOG(INFO) << (is_best ? "Moved the earlier best weights to "
                          : "Moved a file that this run did not write to ")
              << path;
  }
  // These lines are logged only now, since DIGITS expects them together, and takes them to mean
  // that both files exist.
  const char* format = series_.hdf5() ? "HDF5" : "binary proto";
  LOG(INFO) << "Snapshotting to " << format << " file " << drafts.weights.path();
  LOG(INFO) << "Snapshotting solver state to " << format << " file " << drafts.state.path();
  if (kind == SnapshotKind::kRescue) return;
  const SnapshotSeries::Pruning pruning{run_.id(), drafts.iteration, keep_, spared_,
                                        drafts.best_iteration};
  for (const std::string& failure : series_.Prune(pruning)) LOG(WARNING) << failure;
}

}  // namespace doppio
