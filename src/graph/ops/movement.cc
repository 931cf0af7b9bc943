#include "graph/ops/movement.h"

#include <numeric>

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

bool ViewBlocksGradient(const Node& node) { return node.op.Get<View>().blocks_gradient; }

// Another shape means another order of the elements, unless they are row-major.
LayoutRule ViewLayout(const OperandSpecs& specs) {
  return specs.in(0).shape == specs.out().shape ? LayoutRule::kAny : LayoutRule::kRowMajor;
}

// Requires: the first input is present.
std::vector<TensorSpec> ConcatOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<Concat>();
  const int64_t total = std::accumulate(op.sizes.begin(), op.sizes.end(), int64_t{0});
  return {{specs.in(0).shape.With(op.axis, total)}};
}

void ConcatGradient(GradientBuilder& g) {
  const auto& op = g.op<Concat>();
  std::vector<ValueId> parts(g.node().inputs.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = g.NewGradient(i);
  g.Append(Slice{op.axis, op.sizes}, {g.dy()}, parts);
}

std::vector<TensorSpec> SliceOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<Slice>();
  std::vector<TensorSpec> parts;
  parts.reserve(op.sizes.size());
  for (const int64_t size : op.sizes) parts.push_back({specs.in(0).shape.With(op.axis, size)});
  return parts;
}

void SliceGradient(GradientBuilder& g) {
  const auto& op = g.op<Slice>();
  g.Set(0, Concat{op.axis, op.sizes}, g.output_gradients());
}

}  // namespace

const OpType View::kType({
    .name = "View",
    .outputs = LikeFirstInput,
    .gradient = SelfAdjointGradient,
    .blocks_gradient = ViewBlocksGradient,
    .layout = ViewLayout,
    .is_view = true,
    .is_identity = true,
});

const OpType Copy::kType({
    .name = "Copy",
    .outputs = LikeFirstInput,
    .gradient = SelfAdjointGradient,
    .is_identity = true,
});

const OpType Concat::kType({
    .name = "Concat",
    .outputs = ConcatOutputs,
    .gradient = ConcatGradient,
    .layout = AnyLayout,
});

const OpType Slice::kType({
    .name = "Slice",
    .outputs = SliceOutputs,
    .gradient = SliceGradient,
    .differentiates_all_outputs = true,
    .layout = AnyLayout,
});

}  // namespace doppio::ops
