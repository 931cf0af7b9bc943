#include "runtime/stepper.h"

#include <map>

#include "comm/reduce/tree_exchange.h"
#include "comm/reduce_options.h"
#include "runtime/batching.h"
#include "runtime/step_trace.h"

namespace doppio {
namespace {

// The loss and BatchNorm's sums travel with them, but are not among them.
std::vector<GradientMatrix> MatricesOf(const Plan& plan, const ParameterTable& parameters) {
  std::map<int64_t, int64_t> rows;  // By the start of a parameter's range.
  for (int index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    rows[parameter.range.begin] = parameter.shape.rank() > 1 ? parameter.shape[0] : 1;
  }
  std::vector<GradientMatrix> matrices;
  for (const auto& [kind, range, decay] : plan.contributions) {
    if (kind != Contribution::Kind::kGradient || range.count == 0) continue;
    matrices.push_back({range.begin, rows.at(range.begin), range.count / rows.at(range.begin)});
  }
  return matrices;
}

}  // namespace

Stepper::Stepper(Job& job, Net& net, const Options& options)
    : job_(job),
      net_(net),
      most_shards_(options.most_shards),
      compiled_(net.PlanFor({.backward = options.solver.has_value(),
                             .adds_shards = AddsShards(job, most_shards_, job.team.size()),
                             .early_buckets = options.sum_during_backward,
                             .watch = options.watch,
                             .samples = options.samples})),
      update_plan_(
          CompileUpdate(plan().contributions, job.parameters, options.solver, job.device.target())),
      update_(job.device.Load(update_plan_)) {
  if (compiled_.request.adds_shards && !plan().buckets.empty()) {
    job.device.Allocate(Space::kShardSums, job.parameters.floats());
  }
  if (options.solver) job.team.SetGradientMatrices(MatricesOf(plan(), job.parameters));
}

void Stepper::Compute(int64_t shards, const ShardObserver& after_shard) {
  range_ = DealStep(job_, shards);
  NetInputs& inputs = net_.inputs();
  inputs.BeginStep(range_);
  if (range_.count == 0) compiled_.program->RunIdle();
  for (int64_t i = 0; i < range_.count; ++i) {
    const StepState state{.seed = job_.seed,
                          .serial = inputs.progress().shards + range_.first + i,
                          .shard = range_.first + i,
                          .shards = shards,
                          .first_on_rank = i == 0,
                          .last_on_rank = i + 1 == range_.count};
    RunShard(state);
    if (after_shard) after_shard(state, compiled_);
  }
}

void Stepper::RunShard(StepState state) {
  if (job_.tree != nullptr) {
    job_.tree->BeginShard(state.shard);
    state.first_on_rank = state.last_on_rank = true;  // So that the device hands over its buckets.
  }
  const std::span<const void* const> batch = net_.inputs().Next(plan().graph);
  compiled_.program->Run(state, batch, TraceSteps(plan()));
}

void Stepper::Commit(float rate, const RuleCorrections& corrections) {
  update_->Run({.shards = range_.shards, .rate = rate, .corrections = corrections}, {}, nullptr);
  net_.inputs().EndStep(range_);
}

Stepper::Outcome Stepper::OutcomeOf(int steps_ago) {
  Outcome outcome{.norm = update_->Read(update_plan_.graph.results[0].value, steps_ago)[0]};
  if (update_plan_.loss != kNoValue) {
    outcome.loss =
        update_->Read(update_plan_.loss, steps_ago)[0] / static_cast<float>(range_.shards);
  }
  return outcome;
}

}  // namespace doppio
