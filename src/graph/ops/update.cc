#include "graph/ops/update.h"

#include "graph/op_type.h"

namespace doppio::ops {

const OpType ShardShare::kType({.name = "ShardShare"});

const OpType AddShard::kType({
    .name = "AddShard",
    .has_side_effects = true,
});

const OpType GradientNorm::kType({.name = "GradientNorm"});

const OpType RunningSumUpdate::kType({
    .name = "RunningSumUpdate",
    .has_side_effects = true,
});

const OpType SolverUpdate::kType({
    .name = "SolverUpdate",
    .has_side_effects = true,
});

}  // namespace doppio::ops
