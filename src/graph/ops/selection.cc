#include "graph/ops/selection.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

std::vector<TensorSpec> PermuteOutputs(const OperandSpecs& specs) {
  std::vector<int64_t> dims;
  for (const int axis : specs.op<Permute>().order) dims.push_back(specs.in(0).shape[axis]);
  return {{Shape(dims)}};
}

void PermuteGradient(GradientBuilder& g) {
  const auto& op = g.op<Permute>();
  Permute inverse = op;
  for (int axis = 0; axis < std::ssize(op.order); ++axis) inverse.order[op.order[axis]] = axis;
  g.Set(0, inverse, {g.dy()});
}

// What is permuted is seldom an image afterwards.
LayoutRule PermuteLayout(const OperandSpecs& /*specs*/) { return LayoutRule::kAnyInput; }

bool PermuteReordersSamples(const Node& node) { return node.op.Get<Permute>().order[0] != 0; }

std::vector<TensorSpec> GatherOutputs(const OperandSpecs& specs) {
  return {{specs.in(0).shape.With(specs.op<Gather>().axis, specs.in(1).count())}};
}

void GatherGradient(GradientBuilder& g) {
  g.Set(0, Scatter{g.op<Gather>()}, {g.dy(), g.node().input(1)});
}

LabelUse IndicesInto(const Gather& op, const TensorSpec& entries) {
  return {entries.Around(op.axis), op.pads ? std::optional(Gather::kPadding) : std::nullopt};
}

LabelUse GatherIndices(const OperandSpecs& specs) {
  return IndicesInto(specs.op<Gather>(), specs.in(0));
}

void ScatterGradient(GradientBuilder& g) {
  g.Set(0, g.op<Scatter>().gather, {g.dy(), g.node().input(1)});
}

LabelUse ScatterIndices(const OperandSpecs& specs) {
  return IndicesInto(specs.op<Scatter>().gather, specs.out());
}

std::vector<TensorSpec> TopKOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<TopK>();
  const TensorSpec best{specs.in(0).shape.With(op.axis, op.k)};
  return {best, best};
}

}  // namespace

const OpType Permute::kType({
    .name = "Permute",
    .outputs = PermuteOutputs,
    .gradient = PermuteGradient,
    .layout = PermuteLayout,
    .reorders_samples = PermuteReordersSamples,
});

const OpType Gather::kType({
    .name = "Gather",
    .inputs = {Role::kData, Role::kIndices},
    .outputs = GatherOutputs,
    .gradient = GatherGradient,
    .layout = AnyLayout,
    .labels = GatherIndices,
    .reorders_samples = [](const Node& /*node*/) { return true; },
});

const OpType Scatter::kType({
    .name = "Scatter",
    .inputs = {Role::kData, Role::kIndices},
    .gradient = ScatterGradient,
    .labels = ScatterIndices,
});

const OpType TopK::kType({
    .name = "TopK",
    .outputs = TopKOutputs,
});

}  // namespace doppio::ops
