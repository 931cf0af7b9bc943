#include "runtime/stepper.h"

#include <map>

#include "base/exchange.h"
#include "comm/reduce_options.h"
#include "runtime/batching.h"

namespace doppio {
namespace {

// Returns the parameters' gradients as matrices. The loss and BatchNorm's sums travel in the same
// buffer, but are left out.
std::vector<GradientMatrix> MatricesOf(const std::vector<Contribution>& contributions,
                                       const ParameterTable& parameters) {
  std::map<int64_t, int64_t> rows;  // By the start of a parameter's range.
  for (int index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    rows[parameter.range.begin] = parameter.shape.rank() > 1 ? parameter.shape[0] : 1;
  }
  std::vector<GradientMatrix> matrices;
  for (const auto& [kind, range, decay] : contributions) {
    if (kind != Contribution::Kind::kGradient || range.count == 0) continue;
    matrices.push_back({range.begin, rows.at(range.begin), range.count / rows.at(range.begin)});
  }
  return matrices;
}

PassRequest PassOf(const Job& job, const Stepper::Options& options) {
  PassRequest pass = options.pass;
  pass.backward = options.solver.has_value();
  pass.adds_shards = AddsShards(job, options.most_shards, job.team.size());
  return pass;
}

}  // namespace

Stepper::Stepper(Job& job, Net& net, const Options& options)
    : job_(job),
      net_(net),
      most_shards_(options.most_shards),
      executor_(job, net, PassOf(job, options)) {
  const std::vector<Contribution>& contributions = executor_.contributions();
  if (contributions.empty()) return;
  update_.plan = CompileUpdate(contributions, job.parameters, options.solver, job.device.target());
  update_.program = job.device.Load(update_.plan);
  if (executor_.request().adds_shards)
    job.device.Allocate(Space::kShardSums, job.parameters.floats());
  if (options.solver) job.team.SetGradientMatrices(MatricesOf(contributions, job.parameters));
}

void Stepper::Compute(int64_t shards, const ShardObserver& after_shard) {
  range_ = BeginShards(job_, shards);
  net_.feed().BeginStep(range_, executor_.layers());
  if (range_.count == 0) executor_.RunIdle();
  for (int64_t i = 0; i < range_.count; ++i) {
    const StepState state{.seed = job_.seed,
                          .serial = net_.stores().progress().shards + range_.first + i,
                          .shard = range_.first + i,
                          .shards = shards,
                          .first_on_rank = i == 0,
                          .last_on_rank = i + 1 == range_.count};
    StepState for_device = state;
    if (job_.exchange != nullptr && job_.exchange->TakesShard(state.shard)) {
      for_device.first_on_rank = for_device.last_on_rank = true;
    }
    executor_.Run(for_device, keeps_blobs_ && state.last_on_rank);
    if (after_shard) after_shard(state, executor_);
  }
}

void Stepper::Commit(float rate, const RuleCorrections& corrections) {
  if (changes_weights()) {
    job_.BeforeWeightsChange();
    update_.program->Run({.shards = range_.shards, .rate = rate, .corrections = corrections}, {},
                         nullptr);
  }
  net_.feed().EndStep(range_, executor_.layers());
}

void Stepper::Forward(int64_t shards, const ShardObserver& after_shard) {
  Compute(shards, after_shard);
  Commit(/*rate=*/0);
  Finish();
}

Stepper::Outcome Stepper::OutcomeOf(int steps_ago) const {
  const auto& [plan, program] = update_;
  const float norm = program->Read(plan.graph.results[0].value, steps_ago)[0];
  return {program->Read(plan.loss, steps_ago)[0] / static_cast<float>(range_.shards), norm};
}

}  // namespace doppio
