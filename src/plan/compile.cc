#include "plan/compile.h"

#include <glog/logging.h>

#include <utility>

#include "plan/passes.h"
#include "plan/verify.h"

namespace doppio {

Plan Compile(Graph graph, const ParameterTable& parameters, const Target& target,
             const CompileOptions& options) {
  if (options.optimize) {
    Fuse(graph, target);
    ChooseLayouts(graph, target);
  }
  Plan plan;
  plan.loss = AddLoss(graph);
  std::map<int, ValueId> gradients;
  if (options.backward) gradients = AddBackward(graph);
  plan.contributions =
      AddContributions(graph, parameters, options.backward ? plan.loss : kNoValue, gradients);
  Prune(graph, plan.loss);
  if (options.optimize && options.backward) {
    MoveGates(graph, target);
    Fuse(graph, target);
  }
  if (options.optimize) PlaceParts(graph, target);

  plan.graph = std::move(graph);
  CutBuckets(plan, parameters, options);
  if (options.optimize) FindLoops(plan, target);
  PlaceInArena(plan, target, options.optimize);
  const std::string fault = Verify(plan);
  CHECK(fault.empty()) << fault << "\n" << ToString(plan);
  return plan;
}

}  // namespace doppio
