#include "graph/ops/host.h"

#include "graph/gradients.h"
#include "graph/op_type.h"
#include "graph/ops/sources.h"

namespace doppio::ops {
namespace {

void HostGradient(GradientBuilder& g) {
  const Node& node = g.node();
  std::vector<ValueId> inputs = node.inputs;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const ValueId gradient = g.output_gradients()[i];
    inputs.push_back(gradient != kNoValue ? gradient : g.EmitLike(node.outputs[i], Fill{}, {}));
  }
  std::vector<ValueId> outputs(node.inputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = g.NewGradientOrScratch(i);
  g.Append(Host{.forward = g.op<Host>().backward}, inputs, outputs);
}

bool HasNoBackward(const Node& node) { return node.op.Get<Host>().backward == nullptr; }

}  // namespace

const OpType Host::kType({
    .name = "Host",
    .gradient = HostGradient,
    .blocks_gradient = HasNoBackward,
    .differentiates_all_outputs = true,
    .has_side_effects = true,
});

}  // namespace doppio::ops
