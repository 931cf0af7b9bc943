#include "graph/ops/lstm.h"

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

std::vector<TensorSpec> LstmCellOutputs(const OperandSpecs& specs) {
  const TensorSpec state{specs.in(1).shape};
  return {state, state};
}

void LstmCellGradient(GradientBuilder& g) {
  g.Append(LstmCellGrad{},
           {g.x(), g.node().input(1), g.node().input(2), g.dy(), g.output_gradients()[1]},
           {g.NewGradientOrScratch(0), g.NewGradientOrScratch(1)});
}

}  // namespace

const OpType LstmCell::kType({
    .name = "LstmCell",
    .inputs = {Role::kData, Role::kData, Role::kConstant},
    .outputs = LstmCellOutputs,
    .gradient = LstmCellGradient,
    .differentiates_all_outputs = true,
});

const OpType LstmCellGrad::kType({.name = "LstmCellGrad"});

}  // namespace doppio::ops
