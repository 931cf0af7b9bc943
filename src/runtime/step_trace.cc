#include "runtime/step_trace.h"

#include <string>

#include "base/trace.h"

namespace doppio {

Program::StepObserver TraceSteps(const Plan& plan) {
  TraceSink* sink = CurrentTraceSink();
  if (sink == nullptr) return nullptr;
  return [sink, &plan, begin = TraceEvent::Clock::now()](int step) mutable {
    const auto end = TraceEvent::Clock::now();
    const Node& node = plan.node(step);
    std::string name(node.name());
    if (!node.layers.empty()) name += " " + LayerNames(plan.graph, node);
    sink->Add({Track::kCompute, name, "algorithm", plan.steps[step].kernel.algorithm, begin, end});
    begin = TraceEvent::Clock::now();
  };
}

}  // namespace doppio
