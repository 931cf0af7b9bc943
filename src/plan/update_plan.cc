#include "plan/update_plan.h"

#include <algorithm>
#include <set>

#include "graph/ops/update.h"
#include "plan/passes.h"

namespace doppio {
namespace {

ops::SolverUpdate MakeSolverUpdate(const SolverSpec& solver, const ParameterTable& parameters,
                                   const std::vector<Range>& gradients) {
  std::set<int64_t> has_gradient;
  for (const Range& range : gradients) has_gradient.insert(range.begin);
  ops::SolverUpdate update{.rules = {solver.rule},
                           .average_depth = solver.averages ? solver.rule_depth() : 0};
  update.rules.insert(update.rules.end(), solver.blob_rules.begin(), solver.blob_rules.end());
  // Frozen parameters too: Caffe's history of them moves with the weight decay.
  for (int index = 0; index < solver.parameters; ++index) {
    const Parameter& parameter = parameters[index];
    update.segments.push_back({parameter.range, parameter.lr_mult, parameter.decay_mult,
                               has_gradient.contains(parameter.range.begin),
                               solver.RuleNumberOf(index),
                               parameter.shape.rank() > 0 ? parameter.shape[0] : 1});
  }
  return update;
}

}  // namespace

int SolverSpec::RuleNumberOf(int parameter) const {
  const auto found = rule_of_parameter.find(parameter);
  return found == rule_of_parameter.end() ? 0 : found->second;
}

const UpdateRule& SolverSpec::RuleOf(int parameter) const {
  const int number = RuleNumberOf(parameter);
  return number == 0 ? rule : blob_rules[number - 1];
}

int SolverSpec::rule_depth() const {
  int depth = HistoryDepth(rule.kind);
  for (const UpdateRule& own : blob_rules) depth = std::max(depth, HistoryDepth(own.kind));
  return depth;
}

Plan CompileUpdate(const std::vector<Contribution>& contributions, const ParameterTable& parameters,
                   const std::optional<SolverSpec>& solver, const Target& target) {
  ops::GradientNorm measure;
  ops::RunningSumUpdate running_sums;
  for (const auto& [kind, range, decay] : contributions) {
    (kind == Contribution::Kind::kGradient ? measure.measured : measure.checked).push_back(range);
    if (kind == Contribution::Kind::kRunningSum) running_sums.segments.push_back({range, decay});
  }

  Plan plan;
  Graph& graph = plan.graph;
  const auto buffer = [&](Space space, int64_t depth) {
    return graph.AddValue({.spec = {.shape = {depth, parameters.floats()}}, .space = space});
  };
  const ValueId values = buffer(Space::kParameters, 1);
  const ValueId gradients = buffer(Space::kGradients, 1);
  const ValueId norm = graph.Emit({measure, {gradients}}, {});
  graph.results.push_back({.name = "norm", .value = norm});
  if (!running_sums.segments.empty()) {
    graph.nodes.push_back({running_sums, {values, gradients, norm}});
  }
  if (solver) {
    plan.loss = graph.AddValue(
        {.space = Space::kGradients, .offset = ParameterTable::kLossRange.begin * sizeof(float)});
    const ValueId history = buffer(Space::kHistory, solver->history_depth());
    graph.nodes.push_back({MakeSolverUpdate(*solver, parameters, measure.measured),
                           {values, gradients, norm, history}});
  }
  PlaceInArena(plan, target, /*in_place=*/false);
  return plan;
}

}  // namespace doppio
