#include "graph/ops/convolution.h"

#include "graph/gradients.h"
#include "graph/op_type.h"
#include "graph/ops/broadcast.h"

namespace doppio::ops {
namespace {

std::vector<TensorSpec> ConvolutionOutputs(const OperandSpecs& specs) {
  const auto& [rows, columns] = specs.op<Convolution>().window;
  const Shape& x = specs.in(0).shape;
  return {{Shape{x[0], specs.in(1).shape[0], rows.PositionsIn(x[2]), columns.PositionsIn(x[3])}}};
}

void ConvolutionGradient(GradientBuilder& g) {
  const auto& op = g.op<Convolution>();
  // Parameters first: their bucket can leave sooner, and dx is still in cache for the next op.
  g.Set(2, SumAround{}, {g.dy()});
  g.Set(1, ConvolutionWeightGrad{op.window, op.groups}, {g.x(), g.dy()});
  g.Set(0, ConvolutionDataGrad{op.window, op.groups}, {g.dy(), g.node().input(1)});
}

// With a stride, several sizes of image give the same maps. A deconvolution takes the smallest.
std::vector<TensorSpec> DeconvolutionOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<ConvolutionDataGrad>();
  const Shape& maps = specs.in(0).shape;
  return {{Shape{maps[0], specs.in(1).shape[1] * op.groups, op.window.rows.ExtentFor(maps[2]),
                 op.window.columns.ExtentFor(maps[3])}}};
}

void DeconvolutionGradient(GradientBuilder& g) {
  const auto& op = g.op<ConvolutionDataGrad>();
  g.Set(1, ConvolutionWeightGrad{op.window, op.groups}, {g.dy(), g.x()});
  g.Set(0, Convolution{op.window, op.groups}, {g.dy(), g.node().input(1)});
}

// In every pass, each element of the maps meets the weights of one filter.
double ConvolutionFlops(const TensorSpec& maps, const TensorSpec& weights) {
  return 2 * static_cast<double>(maps.count()) * static_cast<double>(weights.shape.CountFrom(1));
}

}  // namespace

const OpType Convolution::kType({
    .name = "Convolution",
    .inputs = {Role::kData, Role::kWeights, Role::kWeights, Role::kData, Role::kConstant,
               Role::kConstant, Role::kWeights, Role::kWeights},
    .outputs = ConvolutionOutputs,
    .gradient = ConvolutionGradient,
    .layout = ImageLayouts,
    .sliceable = true,
    .fused_relu = FlagOf<Convolution, &Convolution::relu>,
    .flops = [](const OperandSpecs& s) { return ConvolutionFlops(s.out(), s.in(1)); },
});

const OpType ConvolutionDataGrad::kType({
    .name = "ConvolutionDataGrad",
    .inputs = {Role::kData, Role::kWeights, Role::kAddend, Role::kGate},
    .outputs = DeconvolutionOutputs,
    .gradient = DeconvolutionGradient,
    .layout = ImageLayouts,
    .in_place = {kAddendInput},
    .sliceable = true,
    .flops = [](const OperandSpecs& s) { return ConvolutionFlops(s.in(0), s.in(1)); },
});

const OpType ConvolutionWeightGrad::kType({
    .name = "ConvolutionWeightGrad",
    .sliceable = true,
    .flops = [](const OperandSpecs& s) { return ConvolutionFlops(s.in(1), s.out()); },
});

}  // namespace doppio::ops
