#include "graph/ops/broadcast.h"

#include "graph/gradients.h"
#include "graph/op_type.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/sources.h"

namespace doppio::ops {
namespace {

void AffineGradient(GradientBuilder& g) {
  const auto& op = g.op<Affine>();
  const SumAround sum{op.axis, op.axes};
  g.Set(Affine::kShift, sum, {g.dy()});
  g.Set(Affine::kScale, sum, {g.dy(), g.x()});
  if (const ValueId scale = g.node().input(Affine::kScale); scale != kNoValue) {
    g.Set(0, op, {g.dy(), scale});
  } else {
    g.PassThrough(0);
  }
}

// Several axes are neighbours in memory only if it is row-major. A factor for each channel of each
// sample, as a channel gate has, suits channels-last images too, if the device has such kernels.
LayoutRule AffineLayout(const OperandSpecs& specs) {
  const auto& op = specs.op<Affine>();
  if (op.axes <= 1) return LayoutRule::kAny;
  const bool is_gate = op.axis == 0 && op.axes == 2 && specs.in(0).shape.rank() == 4;
  return is_gate ? LayoutRule::kImages : LayoutRule::kRowMajor;
}

std::vector<TensorSpec> SumAroundOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<SumAround>();
  return {{specs.in(0).shape.Axes(op.axis, op.axis + op.axes)}};
}

void SumAroundGradient(GradientBuilder& g) {
  const auto& op = g.op<SumAround>();
  const Affine spread{op.axis, op.axes};
  if (g.node().input(1) == kNoValue) {
    g.Set(0, spread, {g.EmitLike(g.x(), Fill{}, {}), kNoValue, g.dy()});
  } else {
    g.Set(0, spread, {g.node().input(1), g.dy()});
    g.Set(1, spread, {g.x(), g.dy()});
  }
}

std::vector<TensorSpec> OneScalar(const OperandSpecs& /*specs*/) { return {TensorSpec{}}; }

void SumOfSquaresGradient(GradientBuilder& g) {
  const ValueId scale = g.EmitLike(g.dy(), Sum{{2 * g.op<SumOfSquares>().factor}}, {g.dy()});
  g.Set(0, Affine{.axis = 0, .axes = 0}, {g.x(), scale});
}

}  // namespace

const OpType Affine::kType({
    .name = "Affine",
    .inputs = {Role::kData, Role::kWeights, Role::kWeights},
    .outputs = LikeFirstInput,
    .gradient = AffineGradient,
    .layout = AffineLayout,
    .in_place = {0},
    .sliceable = true,
});

const OpType SumAround::kType({
    .name = "SumAround",
    .outputs = SumAroundOutputs,
    .gradient = SumAroundGradient,
});

const OpType SumOfSquares::kType({
    .name = "SumOfSquares",
    .outputs = OneScalar,
    .gradient = SumOfSquaresGradient,
    .layout = AnyLayout,
});

}  // namespace doppio::ops
