#include "train/solver.h"

#include <glog/logging.h>

#include <utility>

#include "base/logging.h"
#include "base/progress.h"
#include "base/progress_bar.h"
#include "base/trace.h"
#include "train/batching.h"
#include "train/log_lines.h"
#include "train/parameter_values.h"
#include "train/preflight.h"
#include "train/rate_schedule.h"
#include "train/same_job.h"
#include "train/solver_settings.h"
#include "train/zero_weights.h"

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
  RequireSameSolver(job.team, definition);
  if (job.is_root()) WarnOfIdleSettings(definition, request);
  return definition;  // NOLINT(bugprone-return-const-ref-from-parameter): it outlives the Solver.
}

}  // namespace

Solver::Solver(Job& job, const SolverDefinition& definition, const TrainRequest& request,
               Feeder feeder)
    : job_(job),
      definition_(Checked(job, definition, request)),
      settings_(definition.solver),
      snapshots_(job, definition),
      feeder_(feeder),
      batch_files_(job),
      requests_(job.team, settings_.snapshot_minutes()) {
  const PhaseScope phase(Phase::kStartingUp);
  const std::optional<Resumption> resumption = Resumption::For(job, definition, request);
  std::optional<uint64_t> seed = resumption ? resumption->state().random_seed : std::nullopt;
  if (settings_.random_seed() >= 0) seed = settings_.random_seed();
  job.seed = AgreeOnSeed(job.team, seed);
  LOG(INFO) << "Random seed: " << job.seed;

  BuildNets(request.choice);
  InitializeParameters(
      job, resumption ? std::vector{resumption->state().learned_net} : StartingWeights(request));
  WarnOfZeroWeights(job, *nets_[0], /*initialized=*/true);
  job.device.Allocate(Space::kHistory, HistoryDepth(spec_.rule.kind) * job.parameters.floats());
  if (resumption) {
    position_ = resumption->Restore(job, spec_, nets_);
    WarnOfAnotherExperiment(job, resumption->state(), *nets_[0], shards_);
    first_iteration_ = iteration();
    resumed_losses_ = resumption->state().recent_losses;
    if (resumption->is_own()) saved_iteration_ = iteration();
  }
  LOG_IF(WARNING, job.is_root() && resumption && position_.iteration >= settings_.max_iter())
      << definition.origin.Where("max_iter") << ": max_iter is " << settings_.max_iter()
      << " and the snapshot is at iteration " << position_.iteration
      << ", so nothing is trained; raise max_iter to go on";
  CompileNets();
  LogBatch(job, definition, *nets_[0], shards_, job.team.size());
  if (job.is_root() && !request.report_dir.empty()) report_.Prepare(request.report_dir, definition);
}

void Solver::Step(int iterations) {
  const PhaseScope phase(Phase::kTraining);
  NoteIteration(iteration());
  if (!monitor_) {
    report_.Open(job_, definition_, nets_, shards_, iteration());
    monitor_.emplace(job_, steppers_[0], settings_, iteration(), *nets_[0],
                     feeder_ == Feeder::kCaller ? &inputs(0) : nullptr, report_);
    monitor_->Recall(resumed_losses_);
  }
  batch_files_.Record(*nets_[0], steppers_[0].plan(),
                      int64_t{std::max(iterations, 0)} * CeilDiv(shards_, job_.team.size()));
  Mark();
  ProgressBar bar({"Training", int64_t{iteration()} + iterations, iteration(),
                   shards_ * nets_[0]->inputs().batch_size().value_or(0)});
  try {
    for (int i = 0; i < iterations && !requests_.stop(); ++i) {
      if (IsTestDue() && (iteration() > 0 || settings_.test_initialization())) Test();
      if (requests_.stop()) break;
      Iterate();
      bar.Advance(1, i >= job_.device.lookahead() ? std::optional(loss()) : std::nullopt);
      requests_.Collect();
      if (requests_.snapshot() || IsMultiple(iteration(), settings_.snapshot())) {
        requests_.NoteSnapshot();
        monitor_->Settle();
        StartSnapshot();
        saved_iteration_ = iteration();
      }
      snapshots_.Check();
    }
    monitor_->Settle();
  } catch (const RankLost&) {
    if (job_.is_root() && WantsSnapshots(settings_)) SaveCommittedWork();
    throw;
  }
  snapshots_.Wait();
}

void Solver::Solve() {
  RequireMaxIter(definition_);
  LOG(INFO) << "Solving " << nets_[0]->definition().net.name();
  LOG(INFO) << "Learning Rate Policy: " << settings_.lr_policy();
  Step(settings_.max_iter() - iteration());
  LOG_IF(INFO, requests_.stop()) << "Stopping at iteration " << iteration() << ", as a signal asks";
  const bool wanted =
      requests_.stop() ? WantsSnapshots(settings_) : settings_.snapshot_after_train();
  const bool just_written = iteration() > 0 && IsMultiple(iteration(), settings_.snapshot());
  if (wanted && !just_written && saved_iteration_ != iteration()) StartSnapshot();
  snapshots_.Wait();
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
  StartSnapshot();
  snapshots_.Wait();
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
  LogNotices(job_, {nets_.begin(), nets_.end()});
  CheckBeforeTraining(job_, settings_, nets_, shards_, HistoryDepth(spec_.rule.kind));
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
  for (size_t i = 0; i < nets_.size(); ++i) {
    LogPlan(*nets_[i], steppers_[i].plan());
    if (feeder_ == Feeder::kCaller) continue;
    RefuseMemoryData(*nets_[i]);
    WarnOfUnfedInputs(job_, *nets_[i], steppers_[i].plan());
  }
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
  });
  const float rate = RateAt(definition_, position_.iteration, position_.current_step);
  {
    const TraceSpan update(Track::kCompute, "Update");
    stepper.Commit(rate, CorrectionsAt(definition_, spec_.rule, position_.iteration));
  }
  const int done = position_.iteration++;
  position_.tests_done = 0;
  Mark();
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
    if (requests_.stop() || !RunTest(position_.tests_done)) return;
    ++position_.tests_done;
    Mark();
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
                    .device_kind = job_.batch.reproducible ? job_.device_kind : ""};
  for (Net* net : nets_) state.progress.push_back(net->inputs().progress());
  return state;
}

void Solver::Mark() {
  if (!marks_.empty() && marks_.back().iteration == iteration()) marks_.pop_back();
  marks_.push_back(State());
  if (std::ssize(marks_) > job_.device.lookahead() + 2) marks_.pop_front();
}

// Requires: the monitor has settled.
void Solver::StartSnapshot() {
  const TraceSpan span(Track::kCompute, "Snapshot", "iteration", iteration());
  SolverState state = State();
  state.recent_losses = monitor_ ? monitor_->recent_losses() : resumed_losses_;
  report_.Save();
  snapshots_.Start(std::move(state), spec_, *nets_[0]);
  batch_files_.Save();
}

// After the loss of a rank, so without collectives. The job fails whatever comes of it.
void Solver::SaveCommittedWork() {
  if (!job_.team.KeepsWeightsThroughALoss()) return;
  try {
    SolverState state = marks_.at(marks_.size() - 1 - monitor_->Salvage());
    state.recent_losses = monitor_->recent_losses();
    // A test that was committed but not marked may have changed BatchNorm's sums.
    const size_t tested = 1 + static_cast<size_t>(state.tests_done);
    const bool is_between_marks = tested < nets_.size() &&
                                  !steppers_[tested].plan().buckets.empty() &&
                                  nets_[tested]->inputs().progress() != state.progress[tested];
    if (is_between_marks || state.iteration == saved_iteration_.value_or(first_iteration_)) return;
    LOG(WARNING) << "Saving iteration " << state.iteration << ", the last that was committed";
    SolverSpec spec = spec_;
    spec.rule.keep_step = false;  // The broken step has written over the last update.
    snapshots_.Start(std::move(state), spec, *nets_[0]);
    snapshots_.Wait();
  } catch (const std::exception& failure) {
    LOG(ERROR) << MessageOf(failure);
  }
}

void Train(Job& job, const SolverDefinition& definition, const TrainRequest& request,
           const std::function<void()>& on_start) {
  Solver solver(job, definition, request);
  on_start();
  solver.Solve();
}

}  // namespace doppio
