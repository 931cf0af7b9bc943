#include "graph/ops/matmul.h"

#include <glog/logging.h>

#include "graph/gradients.h"
#include "graph/op_type.h"
#include "graph/ops/broadcast.h"

namespace doppio::ops {
namespace {

std::vector<TensorSpec> MatMulOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<MatMul>();
  return {{Shape{specs.in(0).shape[op.transpose_a ? 1 : 0],
                 specs.in(1).shape[op.transpose_b ? 0 : 1]}}};
}

void MatMulGradient(GradientBuilder& g) {
  const auto& op = g.op<MatMul>();
  CHECK(!op.transpose_a) << "no layer emits this";
  g.Set(2, SumAround{}, {g.dy()});
  g.Set(1, MatMul{.transpose_a = true},
        op.transpose_b ? std::vector{g.dy(), g.x()} : std::vector{g.x(), g.dy()});
  g.Set(0, MatMul{.transpose_b = !op.transpose_b}, {g.dy(), g.node().input(1)});
}

double MatMulFlops(const OperandSpecs& specs) {
  const int64_t depth = specs.in(0).shape[specs.op<MatMul>().transpose_a ? 0 : 1];
  return 2 * static_cast<double>(specs.out().count()) * static_cast<double>(depth);
}

}  // namespace

const OpType MatMul::kType({
    .name = "MatMul",
    .inputs = {Role::kData, Role::kWeights, Role::kWeights},
    .outputs = MatMulOutputs,
    .gradient = MatMulGradient,
    .fused_relu = FlagOf<MatMul, &MatMul::relu>,
    .flops = MatMulFlops,
});

}  // namespace doppio::ops
