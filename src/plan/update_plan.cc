#include "plan/update_plan.h"

#include <set>

#include "graph/ops/update.h"
#include "plan/passes.h"

namespace doppio {
namespace {

ops::SolverUpdate MakeSolverUpdate(const SolverSpec& solver, const ParameterTable& parameters,
                                   const std::vector<Range>& gradients) {
  std::set<int64_t> has_gradient;
  for (const Range& range : gradients) has_gradient.insert(range.begin);
  ops::SolverUpdate update{.rule = solver.rule};
  // Frozen parameters too: Caffe's history of them moves with the weight decay.
  for (int index = 0; index < solver.parameters; ++index) {
    const Parameter& parameter = parameters[index];
    update.segments.push_back({parameter.range, parameter.lr_mult, parameter.decay_mult,
                               has_gradient.contains(parameter.range.begin)});
  }
  return update;
}

}  // namespace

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
    const ValueId history = buffer(Space::kHistory, HistoryDepth(solver->rule.kind));
    graph.nodes.push_back({MakeSolverUpdate(*solver, parameters, measure.measured),
                           {values, gradients, norm, history}});
  }
  PlaceInArena(plan, target, /*in_place=*/false);
  return plan;
}

}  // namespace doppio
