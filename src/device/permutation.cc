#include "device/permutation.h"

#include <numeric>

#include "graph/ops/selection.h"

namespace doppio {
namespace {

std::vector<int> AxesFromInnermost(const TensorSpec& spec) {
  if (spec.layout == Layout::kChannelsLast) return {1, 3, 2, 0};
  std::vector<int> axes(spec.shape.rank());
  std::iota(axes.rbegin(), axes.rend(), 0);
  return axes;
}

}  // namespace

std::vector<PermuteLoop> PermuteLoops(const ops::Permute& op, const OperandSpecs& specs) {
  const Shape& x = specs.in(0).shape;
  std::vector<int64_t> strides(x.rank());
  int64_t stride = 1;
  for (const int axis : AxesFromInnermost(specs.in(0))) {
    strides[axis] = stride;
    stride *= x[axis];
  }
  std::vector<PermuteLoop> loops;
  for (const int axis : AxesFromInnermost(specs.out())) {
    const PermuteLoop loop{x[op.order[axis]], strides[op.order[axis]]};
    if (loop.extent == 1) continue;
    if (!loops.empty() && loops.back().extent * loops.back().stride == loop.stride) {
      loops.back().extent *= loop.extent;
    } else {
      loops.push_back(loop);
    }
  }
  if (loops.empty()) loops.emplace_back();
  return loops;
}

}  // namespace doppio
