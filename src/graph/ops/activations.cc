#include "graph/ops/activations.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

void ReluGradient(GradientBuilder& g) {
  const float slope = g.op<Relu>().negative_slope;
  // The output has the input's sign unless the slope is negative; using it frees the input.
  g.Set(0, ReluGrad{slope}, {g.dy(), slope < 0 ? g.x() : g.y()});
}

void PReluGradient(GradientBuilder& g) {
  g.Append(PReluGrad{g.op<PRelu>()}, {g.dy(), g.x(), g.node().input(1)},
           {g.NewGradient(0), g.NewGradient(1)});
}

void ActivationGradient(GradientBuilder& g) {
  const auto& op = g.op<Activation>();
  g.Set(0, ActivationGrad{op}, {g.dy(), SlopeNeedsOnlyOutput(op) ? g.y() : g.x()});
}

bool IsThreshold(const Node& node) {
  return node.op.Get<Activation>().kind == Activation::Kind::kThreshold;
}

}  // namespace

const OpType Relu::kType({
    .name = "Relu",
    .outputs = LikeFirstInput,
    .gradient = ReluGradient,
    .layout = AnyLayout,
    .in_place = {0},
    .sliceable = true,
});

const OpType ReluGrad::kType({
    .name = "ReluGrad",
    .in_place = {0},
    .sliceable = true,
});

const OpType PRelu::kType({
    .name = "PRelu",
    .inputs = {Role::kData, Role::kWeights},
    .outputs = LikeFirstInput,
    .gradient = PReluGradient,
    .layout = AnyLayout,
    .in_place = {0},
    .sliceable = true,
});

const OpType PReluGrad::kType({
    .name = "PReluGrad",
    .in_place = {0},
    .sliceable = true,
});

const OpType Activation::kType({
    .name = "Activation",
    .outputs = LikeFirstInput,
    .gradient = ActivationGradient,
    .blocks_gradient = IsThreshold,
    .layout = AnyLayout,
    .in_place = {0},
    .sliceable = true,
});

const OpType ActivationGrad::kType({
    .name = "ActivationGrad",
    .in_place = {0},
    .sliceable = true,
});

}  // namespace doppio::ops
