#include "graph/ops/elementwise.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

void SumGradient(GradientBuilder& g) {
  const std::vector<float>& coefficients = g.op<Sum>().coefficients;
  for (size_t i = 0; i < g.node().inputs.size(); ++i) {
    if (coefficients[i] == 1) {
      g.PassThrough(i);
    } else {
      g.Set(i, Sum{{coefficients[i]}}, {g.dy()});
    }
  }
}

void ProductGradient(GradientBuilder& g) {
  for (size_t i = 0; i < g.node().inputs.size(); ++i) {
    std::vector<ValueId> factors = g.node().inputs;
    factors[i] = g.dy();
    g.Set(i, Product{}, factors);
  }
}

void MaxGradient(GradientBuilder& g) {
  std::vector<ValueId> inputs = g.node().inputs;
  inputs.insert(inputs.begin(), g.dy());
  for (int i = 0; i < std::ssize(g.node().inputs); ++i) g.Set(i, MaxGrad{i}, inputs);
}

}  // namespace

const OpType Sum::kType({
    .name = "Sum",
    .outputs = LikeFirstInput,
    .gradient = SumGradient,
    .layout = AnyLayout,
    .in_place = {0, 1},
    .sliceable = true,
    .fused_relu = FlagOf<Sum, &Sum::relu>,
});

const OpType Product::kType({
    .name = "Product",
    .outputs = LikeFirstInput,
    .gradient = ProductGradient,
    .layout = AnyLayout,
    .sliceable = true,
});

const OpType Max::kType({
    .name = "Max",
    .outputs = LikeFirstInput,
    .gradient = MaxGradient,
    .layout = AnyLayout,
});

const OpType MaxGrad::kType({.name = "MaxGrad"});

const OpType Dropout::kType({
    .name = "Dropout",
    .outputs = LikeFirstInput,
    .gradient = SelfAdjointGradient,
    .layout = AnyLayout,
    .in_place = {0},
});

}  // namespace doppio::ops
