#include "runtime/evaluation.h"

#include <algorithm>
#include <cmath>

namespace doppio {
namespace {

// A loss layer may leave its top unnamed; then it counts in the loss and is not logged.
template <typename Visit>
void ForEachNamedResult(const Plan& plan, Visit visit) {
  for (const Graph::Blob& result : plan.graph.results) {
    if (!result.name.empty() && !result.is_gradient) visit(result);
  }
}

int64_t ScoreCount(const Plan& plan, const Graph::Blob& result) {
  return result.is_list ? 1 : plan.graph.spec(result.value).count();
}

int RowAxis(const Shape& list) { return list.rank() - 2; }

}  // namespace

StoredBlob ReadResult(const CompiledNet& net, const Graph::Blob& result) {
  StoredBlob blob{net.plan.graph.shape(result.value), net.program->Read(result.value)};
  if (!result.is_list) return blob;
  const int axis = RowAxis(blob.shape);
  const int64_t row_floats = blob.shape[axis + 1];
  int64_t rows = 0;
  while (rows < blob.shape[axis] && !std::isnan(blob.data[rows * row_floats])) ++rows;
  blob.shape = blob.shape.With(axis, rows);
  blob.data.resize(rows * row_floats);
  return blob;
}

Scores::Scores(const Plan& plan) : plan_(&plan), values_(1) {
  ForEachNamedResult(plan, [&](const Graph::Blob& result) {
    values_.resize(values_.size() + ScoreCount(plan, result));
  });
}

Scores::Scores(const CompiledNet& net)
    : plan_(&net.plan), values_{net.program->Read(net.plan.loss)[0]} {
  ForEachNamedResult(net.plan, [&](const Graph::Blob& result) {
    const StoredBlob blob = ReadResult(net, result);
    if (result.is_list) {
      values_.push_back(static_cast<double>(blob.shape[RowAxis(blob.shape)]));
    } else {
      values_.insert(values_.end(), blob.data.begin(), blob.data.end());
    }
  });
}

std::vector<Output> Scores::outputs() const {
  std::vector<Output> outputs;
  ForEachNamedResult(*plan_, [&](const Graph::Blob& result) {
    const std::string name = result.name + (result.is_list ? "_rows" : "");
    for (int64_t i = 0; i < ScoreCount(*plan_, result); ++i) {
      outputs.push_back(
          {name, result.loss_weight, static_cast<float>(values_[1 + outputs.size()])});
    }
  });
  return outputs;
}

void Scores::Add(const Scores& other) {
  for (size_t i = 0; i < values_.size(); ++i) values_[i] += other.values_[i];
}

void Scores::Divide(int64_t divisor) {
  for (double& value : values_) value /= static_cast<double>(divisor);
}

void Scores::SumOverRanks(Team& team, std::span<Scores> scores) {
  std::vector<double> all;
  for (const Scores& one : scores) all.insert(all.end(), one.values_.begin(), one.values_.end());
  team.Sum(all);
  auto next = all.begin();
  for (Scores& one : scores) {
    next = std::ranges::copy_n(next, std::ssize(one.values_), one.values_.begin()).in;
  }
}

StepScores::StepScores(const Job& job, const Plan& plan, int64_t shards, Of which)
    : team_(&job.team),
      which_(which),
      terms_(which == Of::kAllShards ? shards : job.team.size()),
      sums_(job.batch.reproducible ? shards : 1, Scores(plan)) {}

void StepScores::Add(const StepState& state, const CompiledNet& net) {
  if (which_ == Of::kLastOfEachRank && !state.last_on_rank) return;
  sums_[state.shard % std::ssize(sums_)].Add(Scores(net));
}

Scores StepScores::Mean() {
  Scores::SumOverRanks(*team_, sums_);
  Scores mean = sums_[0];
  for (size_t i = 1; i < sums_.size(); ++i) mean.Add(sums_[i]);
  mean.Divide(terms_);
  return mean;
}

std::vector<Scores> ScoreBatches(Job& job, Stepper& stepper, int64_t batches,
                                 const Stepper::ShardObserver& after_batch) {
  std::vector<Scores> scores(batches, Scores(stepper.plan()));
  stepper.Compute(batches, [&](const StepState& state, const CompiledNet& net) {
    scores[state.shard] = Scores(net);
    if (after_batch) after_batch(state, net);
  });
  stepper.Commit(0);
  stepper.Finish();
  Scores::SumOverRanks(job.team, scores);
  return scores;
}

Scores ScoreMean(Job& job, Stepper& stepper, int64_t batches,
                 const std::function<void(float loss)>& between_batches) {
  StepScores scores(job, stepper.plan(), batches);
  // Only before batches that every rank has, since a rank's last one may start sums.
  int64_t pauses = between_batches ? batches / job.team.size() - 1 : 0;
  stepper.Compute(batches, [&](const StepState& state, const CompiledNet& net) {
    scores.Add(state, net);
    if (pauses-- > 0) between_batches(net.program->Read(net.plan.loss)[0]);
  });
  stepper.Commit(0);
  stepper.Finish();
  return scores.Mean();
}

}  // namespace doppio
