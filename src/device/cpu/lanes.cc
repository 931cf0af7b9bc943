#include "device/cpu/lanes.h"

#include <algorithm>

#include "base/progress.h"

namespace doppio {
namespace {

// Calls visit(index, count, offset in a lane's workspace) for each output that is a sum over the
// batch, not a slice of it. Returns where the last one ends.
template <typename Visit>
int64_t ForEachSum(const Graph& graph, const Node& node, const Kernel& kernel, Visit visit) {
  int64_t offset = RoundUp(kernel.workspace_floats, 16);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kNoValue || graph.values[node.outputs[i]].whole != kNoValue) continue;
    const int64_t count = graph.spec(node.outputs[i]).count();
    visit(i, count, offset);
    offset += RoundUp(count, 16);
  }
  return offset;
}

int64_t StrideOf(const std::map<ValueId, int64_t>& strides, ValueId id) {
  const auto found = strides.find(id);
  return found != strides.end() ? found->second : 0;
}

}  // namespace

int64_t SlicesOf(const OperandSpecs& specs) {
  const std::vector<Value>& values = specs.graph.values;
  ValueId whole = specs.node.input(0);
  if (whole == kNoValue || values[whole].whole == kNoValue) return 1;
  while (values[whole].whole != kNoValue) whole = values[whole].whole;
  return specs.graph.shape(whole)[0] / specs.in(0).shape[0];
}

int64_t LaneFloats(const Graph& graph, const Node& node, const Kernel& kernel) {
  return ForEachSum(graph, node, kernel, [](size_t, int64_t, int64_t) {});
}

void LaneRunner::Run(const Plan::Loop& loop, const Context& context) {
  const int busy = static_cast<int>(std::min<int64_t>(lanes(), loop.count));
  ForEachPart(busy, [&](int lane) {
    const Share slices = ShareOf(loop.count, busy, lane);
    for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
      for (int step = loop.begin; step < loop.end; ++step) {
        RunSlice(loop, step, slices, slice, context);
        if (lane == 0 && context.after_step) context.after_step(step);
      }
      NoteProgress();
    }
  });
  if (busy == 1) return;
  AddSums(loop, busy, context);
  if (context.after_step) context.after_step(loop.end - 1);
}

float* LaneRunner::WorkspaceOf(int step, int lane, const Context& context) const {
  const Plan::Step& planned = plan_.steps[step];
  return reinterpret_cast<float*>(context.arena + planned.workspace_offset +
                                  planned.kernel.workspace_bytes / lanes() * lane);
}

void LaneRunner::RunSlice(const Plan::Loop& loop, int step, Share slices, int64_t slice,
                          const Context& context) {
  const int lane = slices.part;
  const Node& node = plan_.node(step);
  float* workspace = WorkspaceOf(step, lane, context);
  const auto address_of = [&](ValueId id) {
    return context.address_of(id) + slice * StrideOf(loop.slice_strides, id) +
           lane * StrideOf(loop.lane_strides, id);
  };
  const OperandAddresses operands =
      ResolveOperands(node, reinterpret_cast<std::byte*>(workspace), address_of, addresses_[lane]);
  if (lane > 0) {
    ForEachSum(plan_.graph, node, context.kernels[step],
               [&](size_t index, int64_t, int64_t offset) {
                 addresses_[lane][node.inputs.size() + index] =
                     reinterpret_cast<std::byte*>(workspace + offset);
               });
  }
  context.kernels[step].run(
      {operands, context.state, slice == slices.begin, slice + 1 == slices.end});
}

void LaneRunner::AddSums(const Plan::Loop& loop, int busy, const Context& context) const {
  // Calls visit(step, index, count, offset) for each sum of the loop.
  const auto for_each_sum = [&](const auto& visit) {
    for (int step = loop.begin; step < loop.end; ++step) {
      ForEachSum(plan_.graph, plan_.node(step), context.kernels[step],
                 std::bind_front(visit, step));
    }
  };
  int64_t floats = 0;
  for_each_sum([&](int, size_t, int64_t count, int64_t) { floats += count; });
  // The threads share the sums as if those lay end to end.
  ParallelFor(lanes(), floats, RoundUp(CeilDiv(kElementGrain, busy), 16), [&](Share share) {
    int64_t first = 0;
    for_each_sum([&](int step, size_t index, int64_t count, int64_t offset) {
      const int64_t begin = std::max<int64_t>(share.begin - first, 0);
      const int64_t end = std::min(share.end - first, count);
      first += count;
      if (begin >= end) return;
      float* total =
          reinterpret_cast<float*>(context.address_of(plan_.node(step).outputs[index])) + begin;
      for (int lane = 1; lane < busy; ++lane) {
        const float* terms = WorkspaceOf(step, lane, context) + offset + begin;
        simd_.elementwise.combine(end - begin, total, 1, terms, 1, false, total);
      }
    });
  });
}

}  // namespace doppio
