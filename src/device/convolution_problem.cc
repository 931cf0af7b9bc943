#include "device/convolution_problem.h"

#include "device/operands.h"
#include "graph/ops/convolution.h"

namespace doppio {
namespace {

bool OverwritesAddend(const OperandSpecs& specs) {
  const ValueId addend = specs.node.input(ops::kAddendInput);
  if (addend == kNoValue) return false;
  const Value& from = specs.graph.values[addend];
  const Value& to = specs.graph.values[specs.node.outputs[0]];
  return from.space == to.space && from.offset == to.offset;
}

}  // namespace

ConvolutionProblem ConvolutionProblemOf(const OperandSpecs& specs) {
  using Pass = ConvolutionProblem::Pass;
  const auto describe = [](Pass pass, const auto& op, const TensorSpec& x, const TensorSpec& y) {
    return ConvolutionProblem{.pass = pass,
                              .x = x.shape,
                              .y = y.shape,
                              .window = op.window,
                              .groups = op.groups,
                              .channels_last = x.layout == Layout::kChannelsLast,
                              .bf16 = x.type == DataType::kBfloat16};
  };
  if (const auto* op = specs.node.As<ops::Convolution>()) {
    ConvolutionProblem problem = describe(Pass::kForward, *op, specs.in(0), specs.out());
    problem.bias = specs.node.input(2) != kNoValue;
    problem.relu = op->relu;
    return problem;
  }
  if (const auto* op = specs.node.As<ops::ConvolutionDataGrad>()) {
    ConvolutionProblem problem = describe(Pass::kDataGradient, *op, specs.out(), specs.in(0));
    problem.accumulate = OverwritesAddend(specs);
    return problem;
  }
  return describe(Pass::kWeightGradient, specs.node.op.Get<ops::ConvolutionWeightGrad>(),
                  specs.in(0), specs.in(1));
}

}  // namespace doppio
