#include "graph/ops/sample_norm.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

void SampleNormGradient(GradientBuilder& g) {
  g.Append(SampleNormGrad{g.op<SampleNorm>()}, {g.dy(), g.x(), g.node().input(SampleNorm::kGain)},
           {g.NewGradient(SampleNorm::kX), g.NewGradient(SampleNorm::kGain),
            g.NewGradient(SampleNorm::kOffset)});
}

}  // namespace

const OpType SampleNorm::kType({
    .name = "SampleNorm",
    .inputs = {Role::kData, Role::kWeights, Role::kWeights},
    .outputs = LikeFirstInput,
    .gradient = SampleNormGradient,
    .layout = ImageLayouts,
    .in_place = {kX},
    .sliceable = true,
});

const OpType SampleNormGrad::kType({
    .name = "SampleNormGrad",
    .inputs = {Role::kData, Role::kData, Role::kWeights},
    .in_place = {kDy},
    .sliceable = true,
});

}  // namespace doppio::ops
