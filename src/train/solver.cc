#include "train/solver.h"

#include <glog/logging.h>

#include <cmath>
#include <utility>

#include "base/logging.h"
#include "base/progress.h"
#include "base/progress_bar.h"
#include "base/trace.h"
#include "check/preflight.h"
#include "check/same_job.h"
#include "check/unset_values.h"
#include "check/zero_weights.h"
#include "format/io/input_path.h"
#include "format/prototxt/solver_definition.h"
#include "observe/log_lines.h"
#include "runtime/batching.h"
#include "runtime/parameter_values.h"
#include "train/rate_schedule.h"
#include "train/run_identity.h"
#include "train/snapshot_room.h"
#include "train/solver_settings.h"

namespace doppio {
namespace {

// Leaves a test that a request to stop has cut short.
struct TestAbandoned : std::exception {};

bool IsMultiple(int64_t iteration, int interval) {
  return interval > 0 && iteration % interval == 0;
}

void WarnOfIdleSettings(const SolverDefinition& definition, const TrainRequest& request) {
  const caffe::SolverParameter& solver = definition.solver;
  const TextOrigin& origin = definition.origin;
  LOG_IF(WARNING, !solver.weights().empty() && !request.weights.empty())
      << origin.Where("weights") << ": weights has no effect: --weights replaces it";
  for (const std::string& notice : definition.notices) LOG(WARNING) << notice;
  for (const std::string& notice : IdleSettings(definition)) LOG(WARNING) << notice;
}

const SolverDefinition& Checked(const Job& job, const SolverDefinition& definition,
                                const TrainRequest& request) {
  CheckSolver(definition);
  RequireSameSolver(job.team, definition, request);
  if (job.is_root()) WarnOfIdleSettings(definition, request);
  return definition;  // NOLINT(bugprone-return-const-ref-from-parameter): it outlives the Solver.
}

}  // namespace

Solver::Solver(Job& job, const SolverDefinition& definition, const TrainRequest& request,
               Feeder feeder)
    : job_(job),
      definition_(Checked(job, definition, request)),
      settings_(definition.solver),
      snapshots_(job, definition, FindInput(request.snapshot)),
      rescue_(job, snapshots_),
      feeder_(feeder),
      batch_files_(job),
      carried_(job, batch_files_),
      requests_(job.team, settings_.snapshot_minutes(), RollingMinutes(settings_)) {
  const PhaseScope phase(Phase::kStartingUp);
  // A program may make a solver only to look at it, and so claims the prefix at its first step.
  if (WantsSnapshots(settings_) && (feeder == Feeder::kNobody || request.resume))
    snapshots_.Claim();
  std::optional<Resumption> resumption = Resumption::For(job, definition, request);
  std::optional<uint64_t> seed = resumption ? resumption->state().random_seed : std::nullopt;
  if (settings_.random_seed() >= 0) seed = settings_.random_seed();
  job.seed = AgreeOnSeed(job.team, seed);
  LOG(INFO) << "Random seed: " << job.seed;

  BuildNets(request.choice);
  run_ = IdentifyRun(job, definition, nets_);
  const std::vector<std::string> files =
      resumption ? std::vector{resumption->state().learned_net} : StartingWeights(request);
  const std::vector<uint32_t> checksums =
      feeder == Feeder::kCaller && !resumption  // A program may load more before the first step.
          ? InitializeParameters(job, files)
          : LoadStartingWeights(job, *nets_[0], spec_.parameters, files, resumption.has_value());
  if (!resumption) NoteStartingWeights(files, checksums, run_);
  if (resumption) LoadTestOnlyLayers(job, spec_.parameters, WeightFilesOf(settings_, request));
  if (feeder == Feeder::kNobody) RequireStartingValues(job, nets_, /*initialized=*/true);
  WarnOfZeroWeights(job, *nets_[0], /*initialized=*/true);
  job.device.Allocate(Space::kHistory, HistoryDepth(spec_.rule.kind) * job.parameters.floats());
  if (resumption) {
    position_ = resumption->Restore(job, definition, spec_, nets_, run_);
    WarnOfAnotherExperiment(job, resumption->state(), *nets_[0], shards_);
    safe_iteration_ = iteration();
    resumed_losses_ = resumption->state().recent_losses;
    if (resumption->is_kept()) saved_iteration_ = iteration();
  }
  LOG_IF(WARNING, job.is_root() && resumption && position_.iteration >= settings_.max_iter())
      << definition.origin.Where("max_iter") << ": max_iter is " << settings_.max_iter()
      << " and the snapshot is at iteration " << position_.iteration
      << ", so nothing is trained; raise max_iter to go on";
  CompileNets();
  if (resumption) carried_.Restore(resumption->state().carried);
  LogBatch(job, definition, *nets_[0], shards_, job.team.size());
  if (job.is_root() && !request.report_dir.empty()) report_.Prepare(request.report_dir, definition);
}

void Solver::Step(int iterations) { Advance(iterations, /*saves_at_end=*/false); }

void Solver::Solve() {
  RequireMaxIter(definition_);
  LOG(INFO) << "Solving " << nets_[0]->definition().net.name();
  LOG(INFO) << "Learning Rate Policy: " << settings_.lr_policy();
  Advance(settings_.max_iter() - iteration(), /*saves_at_end=*/true);
  if (!requests_.stop()) Close();
  batch_files_.Save();
  report_.Save();
  // A rank that left early would shorten the time that its launcher gives rank 0.
  job_.team.Barrier();
  LOG(INFO) << (requests_.stop() ? "Optimization stopped early." : "Optimization Done.");
}

void Solver::Snapshot() {
  requests_.NoteSnapshot();
  if (monitor_) monitor_->Settle();
  carried_.Note();
  StartSnapshot(SnapshotKind::kKept);
  snapshots_.Wait();
}

// Until here the solver has moved or replaced no file, so one that is refused does no harm.
void Solver::Begin(int iterations) {
  // Weights that a program has loaded meanwhile now train on this run's classes.
  job_.class_names.assign(run_.class_name().begin(), run_.class_name().end());
  batch_files_.Record(*nets_[0], steppers_[0].plan(),
                      int64_t{std::max(iterations, 0)} * CeilDiv(shards_, job_.team.size()));
  report_.Claim();
  if (WantsSnapshots(settings_) && iterations > 0) BeginSaving(iterations);
  if (monitor_) return;
  LOG_IF(INFO, job_.is_root()) << "Run " << NameOfRun(run_.id());
  report_.Open(job_, definition_, nets_, shards_, iteration(), run_);
  monitor_.emplace(job_, steppers_[0], settings_, iteration(), *nets_[0],
                   feeder_ == Feeder::kCaller ? &inputs(0) : nullptr, report_);
  monitor_->Recall(resumed_losses_);
}

void Solver::BeginSaving(int iterations) {
  if (!job_.is_root() || snapshots_.has_begun()) return;
  snapshots_.Claim();
  if (iterations > 0 || saved_iteration_ != iteration()) {
    const int64_t last = int64_t{iteration()} + std::max(iterations, 0);
    RequireRoomToSave(definition_, Content(), {run_, iteration(), last, carried_.floats()});
  }
  snapshots_.Begin(run_, Content());
}

void Solver::Advance(int iterations, bool saves_at_end) {
  const PhaseScope phase(Phase::kTraining);
  NoteIteration(iteration());
  {
    const PhaseScope waiting_for_disks(Phase::kStartingUp);
    Begin(iterations);
  }
  if (iterations > 0 || iteration() == 0) report_.RecordSettings();
  const bool rescues = job_.is_root() && WantsSnapshots(settings_);
  const Rescue::Watch watch(rescue_, rescues);
  try {
    RunIterations(iterations);
    if (saves_at_end) SaveAtEnd();
    snapshots_.Wait();
  } catch (const std::exception&) {
    if (rescues) SaveCommittedWork();
    SaveBatchFiles();
    throw;
  }
}

void Solver::RunIterations(int iterations) {
  carried_.Note();
  MarkSettled();
  ProgressBar bar({"Training", int64_t{iteration()} + iterations, iteration(),
                   shards_ * nets_[0]->inputs().batch_size().value_or(0)});
  for (int i = 0; i < iterations && !requests_.stop(); ++i) {
    if (IsTestDue() && (iteration() > 0 || settings_.test_initialization())) Test();
    if (requests_.stop()) break;
    Iterate();
    bar.Advance(1, i >= job_.device.lookahead() ? std::optional(loss()) : std::nullopt);
    requests_.Collect();
    const bool is_kept = requests_.snapshot() || IsMultiple(iteration(), settings_.snapshot());
    if (is_kept || requests_.rolling_snapshot()) {
      requests_.NoteSnapshot(!is_kept);
      monitor_->Settle();
      StartSnapshot(is_kept ? SnapshotKind::kKept : SnapshotKind::kRolling);
    }
    snapshots_.Check();
  }
  monitor_->Settle();
}

void Solver::SaveAtEnd() {
  LOG_IF(INFO, requests_.stop()) << "Stopping at iteration " << iteration() << ", as a signal asks";
  const bool wanted =
      requests_.stop() ? WantsSnapshots(settings_) : settings_.snapshot_after_train();
  const bool just_written = iteration() > 0 && IsMultiple(iteration(), settings_.snapshot());
  if (wanted && !just_written && saved_iteration_ != iteration()) {
    StartSnapshot(SnapshotKind::kKept);
  }
}

void Solver::BuildNets(const NetChoice& choice) {
  WarnOfUnknownStages(job_, definition_, choice);
  RequireLoss(owned_nets_.emplace_back(job_, TrainNetOf(definition_, choice.stages, choice.level)));
  shards_ = ShardsPerStep(job_, definition_, owned_nets_.front(), job_.team.size());
  spec_ = {UpdateRuleOf(definition_, shards_), job_.parameters.size()};
  for (NetDefinition& test : TestNetsOf(definition_)) {
    owned_nets_.emplace_back(job_, std::move(test));
  }
  for (Net& net : owned_nets_) nets_.push_back(&net);
  for (Net* net : nets_) RequireSameNet(job_.team, *net);
  for (Net* net : nets_) {
    if (feeder_ == Feeder::kNobody) RequireFedInputs(*net);
  }
  LogNotices(job_, {nets_.begin(), nets_.end()});
  CheckBeforeTraining(
      job_, settings_, nets_, shards_,
      {HistoryDepth(spec_.rule.kind), job_.is_root(), MemoryForSaving(definition_, Content())});
}

std::vector<std::string> Solver::StartingWeights(const TrainRequest& request) const {
  std::vector<std::string> files = WeightFilesOf(settings_, request);
  for (const std::string& file : files) LOG(INFO) << "Finetuning from " << file;
  return files;
}

void Solver::CompileNets() {
  AddStepper(0, {shards_, spec_, settings_.layer_wise_reduce()});
  for (int test = 0; test < settings_.test_iter_size(); ++test) {
    AddStepper(1 + test, {settings_.test_iter(test)});
  }
  for (size_t i = 0; i < nets_.size(); ++i) LogPlan(*nets_[i], steppers_[i].plan());
}

Stepper& Solver::AddStepper(size_t net, const Stepper::Options& options) {
  Stepper& stepper = steppers_.emplace_back(job_, *nets_[net], options);
  batch_files_.Record(*nets_[net], stepper.plan());
  if (feeder_ == Feeder::kNobody) return stepper;
  CompiledNet& compiled = stepper.compiled();
  if (net == caller_inputs_.size()) {
    caller_inputs_.emplace_back(*nets_[net], compiled.plan.graph, /*may_reshape=*/false);
  }
  caller_inputs_[net].Serve(compiled);
  return stepper;
}

void Solver::Iterate() {
  monitor_->BeginStep();
  const TraceSpan span(Track::kCompute, "Iteration", "iteration", iteration());
  Stepper& stepper = steppers_[0];
  const bool display = IsMultiple(position_.iteration, settings_.display());
  std::optional<StepScores> outputs;
  if (display) {
    using enum StepScores::Of;
    outputs.emplace(job_, stepper.plan(), shards_,
                    job_.batch.global_batch ? kAllShards : kLastOfEachRank);
  }
  stepper.Compute(shards_, [&](const StepState& state, const CompiledNet& net) {
    if (outputs) outputs->Add(state, net);
    // After the last shard the device would wait for the other ranks, and the stop is near anyway.
    if (!state.last_on_rank && rescue_.IsDue() && job_.team.WeightsSurviveRankFailure()) {
      rescue_.Secure(ForStandby(CommittedState()));
    }
  });
  carried_.Note();
  const float rate = RateAt(definition_, position_.iteration, position_.current_step);
  const int done = iteration();
  {
    const TraceSpan update(Track::kCompute, "Update");
    const auto hold = rescue_.Hold();
    stepper.Commit(rate, CorrectionsAt(definition_, spec_.rule, done));
    ++position_.iteration;
    position_.tests_done = 0;
    Mark();
    if (rescue_.is_watching()) {
      const Stepper::Outcome outcome = stepper.OutcomeOf(0);
      if (!std::isnan(outcome.norm)) OfferToRescue(outcome.loss);
    }
  }
  monitor_->Follow(done, rate, std::move(outputs));
  NoteIteration(iteration());
}

// At the start, and from test_offset on at each test_interval.
bool Solver::IsTestDue() const {
  const int64_t shifted = iteration() == 0 ? 0 : int64_t{iteration()} - settings_.test_offset();
  return shifted >= 0 && IsMultiple(shifted, settings_.test_interval());
}

void Solver::Test() {
  const PhaseScope phase(Phase::kTesting);
  monitor_->Settle();
  while (position_.tests_done < settings_.test_iter_size()) {
    requests_.Collect();
    if (requests_.stop()) return;
    if (ChangesWeights(1 + position_.tests_done)) {
      const auto hold = rescue_.Hold();
      rescue_.NoteCommitted(std::nullopt);
    }
    if (!RunTest(position_.tests_done)) {
      carried_.Rewind();
      return;
    }
    carried_.Note();
    ++position_.tests_done;
    MarkSettled();
  }
}

// False if it was cut short, and so has not happened.
bool Solver::RunTest(int test) {
  if (settings_.test_iter(test) == 0) return true;
  LOG(INFO) << "Iteration " << iteration() << ", Testing net (#" << test << ")";
  const TraceSpan span(Track::kCompute, "Test", "net", test);
  const int batches = settings_.test_iter(test);
  ProgressBar bar({"Testing", batches, 0, nets_[1 + test]->inputs().batch_size().value_or(0)});
  try {
    const Scores scores = ScoreMean(job_, steppers_[1 + test], batches, [&](float loss) {
      bar.Advance(job_.team.size(), loss);
      requests_.Collect();
      if (requests_.stop()) throw TestAbandoned();
    });
    LOG_IF(INFO, settings_.test_compute_loss()) << "Test loss: " << scores.loss();
    LogOutputs("Test", scores);
    report_.AddTest(iteration(), test, scores);
    return true;
  } catch (const TestAbandoned&) {
    LOG(INFO) << "Test interrupted.";
    return false;
  }
}

// It follows the last snapshot, since a longer run would not compute this loss.
void Solver::Close() {
  if (IsMultiple(iteration(), settings_.display())) {
    monitor_->LogLastLoss(iteration(), ScoreMean(job_, AddStepper(0, {}), 1).loss());
  }
  if (IsTestDue()) Test();
  position_.tests_done = 0;  // As in Caffe, a further Step tests again.
}

SolverState Solver::State() const {
  SolverState state{.iteration = position_.iteration,
                    .current_step = position_.current_step,
                    .random_seed = job_.seed,
                    .tests_done = position_.tests_done,
                    .shards_per_step = shards_,
                    .reproducible = job_.batch.reproducible,
                    .device_kind = job_.batch.reproducible ? job_.device_kind : "",
                    .carried = carried_.noted()};
  for (Net* net : nets_) state.progress.push_back(net->inputs().progress());
  return state;
}

void Solver::Mark() {
  if (!marks_.empty() && marks_.back().iteration == iteration()) marks_.pop_back();
  marks_.push_back(State());
  if (std::ssize(marks_) > job_.device.lookahead() + 2) marks_.pop_front();
}

void Solver::MarkSettled() {
  Mark();
  const auto hold = rescue_.Hold();
  if (rescue_.is_watching() && iteration() != safe_iteration_) OfferToRescue(std::nullopt);
}

void Solver::OfferToRescue(std::optional<float> last_loss) {
  SolverState state = marks_.back();
  state.recent_losses = monitor_->recent_losses();
  if (last_loss) state.recent_losses.push_back(*last_loss);
  rescue_.NoteCommitted(ForStandby(std::move(state)));
}

// A standby cannot write the files of HDF5Output layers.
SolverState Solver::ForStandby(SolverState state) const {
  state.only_if_named = state.only_if_named || !batch_files_.empty();
  return state;
}

// It runs no collective.
SolverState Solver::CommittedState() {
  SolverState state = marks_.at(marks_.size() - 1 - monitor_->Salvage());
  state.recent_losses = monitor_->recent_losses();
  return state;
}

SolverState Solver::SettledState() const {
  SolverState state = State();
  state.recent_losses = monitor_ ? monitor_->recent_losses() : resumed_losses_;
  return state;
}

// Requires: the monitor has settled.
void Solver::StartSnapshot(SnapshotKind kind) {
  const TraceSpan span(Track::kCompute, "Snapshot", "iteration", iteration());
  BeginSaving(/*iterations=*/0);
  SolverState state = SettledState();
  // After a signal, the launcher may not wait for the files.
  if (requests_.stop()) rescue_.Secure(ForStandby(state));
  carried_.Complete(state.carried);
  report_.Save();
  safe_iteration_ = iteration();
  snapshots_.Start(std::move(state), kind);
  if (kind == SnapshotKind::kKept) saved_iteration_ = iteration();
}

// After a failure on any rank, so without collectives. The job fails whatever comes of it.
void Solver::SaveCommittedWork() {
  if (marks_.empty() || !job_.team.WeightsSurviveRankFailure()) return;
  try {
    SolverState state = CommittedState();
    // Another rank may have died with its rows.
    state.only_if_named =
        monitor_->weights_have_diverged() || (!batch_files_.empty() && job_.team.size() > 1);
    // A test that was committed but not marked may have changed BatchNorm's sums.
    const size_t tested = 1 + static_cast<size_t>(state.tests_done);
    if (tested < nets_.size() && ChangesWeights(tested) &&
        nets_[tested]->inputs().progress() != state.progress[tested]) {
      return;
    }
    if (state.iteration != safe_iteration_ || snapshots_.is_writing())
      rescue_.Secure(ForStandby(state));
    if (state.iteration != safe_iteration_) {
      LOG(WARNING) << "Saving iteration " << state.iteration << ", the last that was committed";
      snapshots_.Start(std::move(state), SnapshotKind::kRescue);
    }
    snapshots_.Wait();
  } catch (const std::exception& failure) {
    LOG(ERROR) << MessageOf(failure);
  }
}

// Also after a failure, since a run that resumes needs the rows up to its snapshot.
void Solver::SaveBatchFiles() {
  try {
    batch_files_.Save();
  } catch (const std::exception& failure) {
    LOG(ERROR) << MessageOf(failure);
  }
}

TrainResult Train(Job& job, const SolverDefinition& definition, const TrainRequest& request,
                  const std::function<void()>& on_start) {
  Solver solver(job, definition, request);
  on_start();
  solver.Solve();
  return {.terminated = solver.terminated()};
}

}  // namespace doppio
