#include "train/stepper.h"

#include <algorithm>

namespace doppio {

Stepper::Stepper(Job& job, Net& net, const Options& options)
    : job_(job),
      net_(net),
      sum_during_backward_(options.sum_during_backward),
      compiled_(net.PlanFor({.backward = options.solver.has_value(),
                             .adds_shards = options.most_shards > job.team.size()})),
      update_plan_(
          CompileUpdate(plan().contributions, job.parameters, options.solver, job.device.target())),
      update_(job.device.Load(update_plan_)) {}

void Stepper::Compute(int64_t shards, const ShardObserver& after_shard) {
  deal_ = Deal::For(shards, job_.team.rank(), job_.team.size());
  NetInputs& inputs = net_.inputs();
  inputs.BeginStep(deal_);
  started_buckets_ = 0;
  for (int64_t i = 0; i < deal_.count; ++i) {
    const StepState state{.seed = job_.seed,
                          .serial = inputs.progress().shards + deal_.first + i,
                          .shard = deal_.first + i,
                          .shards = shards,
                          .first_on_rank = i == 0,
                          .last_on_rank = i + 1 == deal_.count};
    Program::StepObserver after_step;
    if (state.last_on_rank && sum_during_backward_)
      after_step = [this](int step) { StartSums(step); };
    compiled_.program->Run(state, inputs.Next(plan().graph), after_step);
    if (after_shard) after_shard(state, compiled_);
  }
  if (deal_.count == 0) {
    for (const Bucket& bucket : plan().buckets) {
      std::ranges::fill(job_.device.Map(Space::kGradients, bucket.range), 0.0F);
    }
  }
  StartSums(plan().size());
  job_.team.WaitForSums();
}

void Stepper::StartSums(int last_step) {
  const std::vector<Bucket>& buckets = plan().buckets;
  for (; started_buckets_ < buckets.size() && buckets[started_buckets_].after_step <= last_step;
       ++started_buckets_) {
    job_.team.StartSum(job_.device.Map(Space::kGradients, buckets[started_buckets_].range));
  }
}

float Stepper::loss() const {
  return job_.device.Map(Space::kGradients, ParameterTable::kLossRange)[0] /
         static_cast<float>(deal_.shards);
}

float Stepper::Commit(float rate) {
  update_->Run({.shards = deal_.shards, .rate = rate}, {}, nullptr);
  net_.inputs().EndStep(deal_);
  return update_->Read(update_plan_.graph.results[0].value)[0];
}

}  // namespace doppio
