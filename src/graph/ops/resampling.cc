#include "graph/ops/resampling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "graph/gradients.h"
#include "graph/op_type.h"

namespace doppio::ops {
namespace {

// The distance in the image between two positions of the result. It is a float as in PyTorch, so
// that both round to the same pixel.
float SourceStep(Resample::Kind kind, const Resample::Axis& axis) {
  if (kind == Resample::Kind::kLinearAlignedCorners) {
    return axis.to > 1 ? static_cast<float>(axis.from - 1) / static_cast<float>(axis.to - 1) : 0;
  }
  return axis.scale > 0 ? 1 / axis.scale
                        : static_cast<float>(axis.from) / static_cast<float>(axis.to);
}

// Calls visit(source, weight) for the taps of one position. No weight is 0.
template <typename Visit>
void ForEachTapAt(Resample::Kind kind, const Resample::Axis& axis, int64_t position, Visit visit) {
  using enum Resample::Kind;
  const int64_t last = axis.from - 1;
  const int64_t moved = position - axis.offset;
  const float step = SourceStep(kind, axis);
  auto place = static_cast<float>(position);
  switch (kind) {
    case kConstant:
      if (moved >= 0 && moved <= last) visit(moved, 1);
      return;
    case kReflect:
      return visit(last - std::abs(last - std::abs(moved)), 1);
    case kEdge:
      return visit(std::clamp<int64_t>(moved, 0, last), 1);
    case kNearest:
      return visit(std::min(static_cast<int64_t>(place * step), last), 1);
    case kLinear:
      place = std::max((place + 0.5F) * step - 0.5F, 0.0F);
      break;
    case kLinearAlignedCorners:
      place *= step;
      break;
  }
  const int64_t before = std::min(static_cast<int64_t>(place), last);
  const float beyond = before == last ? 0 : place - static_cast<float>(before);
  visit(before, 1 - beyond);
  if (beyond > 0) visit(before + 1, beyond);
}

std::vector<TensorSpec> ResampleOutputs(const OperandSpecs& specs) {
  const auto& op = specs.op<Resample>();
  return {{specs.in(0).shape.With(2, op.rows.to).With(3, op.columns.to)}};
}

void ResampleGradient(GradientBuilder& g) {
  Resample transpose = g.op<Resample>();
  transpose.constant = 0;
  transpose.transposed = true;
  g.Set(0, transpose, {g.dy()});
}

}  // namespace

TapTable::TapTable(const Resample& op, const Resample::Axis& axis)
    : starts((op.transposed ? axis.from : axis.to) + 1) {
  const auto for_each_tap = [&](auto visit) {
    for (int64_t i = 0; i < axis.to; ++i) {
      ForEachTapAt(op.kind, axis, axis.reversed ? axis.to - 1 - i : i,
                   [&](int64_t source, float weight) {
                     visit(op.transposed ? source : i, op.transposed ? i : source, weight);
                   });
    }
  };
  for_each_tap(
      [&](int64_t position, int64_t /*source*/, float /*weight*/) { ++starts[position + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  sources.resize(starts.back());
  weights.resize(starts.back());
  std::vector<int32_t> next = starts;
  for_each_tap([&](int64_t position, int64_t source, float weight) {
    const int32_t k = next[position]++;
    sources[k] = static_cast<int32_t>(source);
    weights[k] = weight;
  });
}

const OpType Resample::kType({
    .name = "Resample",
    .outputs = ResampleOutputs,
    .gradient = ResampleGradient,
    .layout = ImageLayouts,
    .sliceable = true,
});

}  // namespace doppio::ops
