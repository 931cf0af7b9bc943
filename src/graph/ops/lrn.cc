#include "graph/ops/lrn.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

void LrnGradient(GradientBuilder& g) { g.Set(0, LrnGrad{g.op<Lrn>()}, {g.dy(), g.x()}); }

}  // namespace

const OpType Lrn::kType({
    .name = "Lrn",
    .outputs = LikeFirstInput,
    .gradient = LrnGradient,
    .layout = ImageLayouts,
    .sliceable = true,
});

const OpType LrnGrad::kType({
    .name = "LrnGrad",
    .inputs = {Role::kData, Role::kData, Role::kAddend, Role::kGate},
    .in_place = {kAddendInput},
    .sliceable = true,
});

}  // namespace doppio::ops
