#include "graph/ops/mix.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

std::vector<TensorSpec> MixOutputs(const OperandSpecs& specs) {
  const Shape& x = specs.in(0).shape;
  return {{x}, {Shape{x[0], specs.op<Mix>().classes}}, {Shape{x[0], Mix::kDrawFloats}}};
}

void MixGradient(GradientBuilder& g) { g.Set(0, MixGrad{}, {g.dy(), g.node().output(2)}); }

LabelUse MixLabels(const OperandSpecs& specs) {
  return {{specs.in(0).shape[0], specs.op<Mix>().classes}};
}

}  // namespace

const OpType Mix::kType({
    .name = "Mix",
    .inputs = {Role::kData, Role::kLabels},
    .outputs = MixOutputs,
    .gradient = MixGradient,
    .layout = AnyLayout,
    .labels = MixLabels,
});

const OpType MixGrad::kType({.name = "MixGrad"});

}  // namespace doppio::ops
