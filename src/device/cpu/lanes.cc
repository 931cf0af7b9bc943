#include "device/cpu/lanes.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/progress.h"
#include "graph/op_type.h"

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

LaneRunner::LaneRunner(const Plan& plan, const CpuOptions& options)
    : plan_(plan),
      simd_(*options.vector_kernels),
      addresses_(options.threads),
      errands_(plan.size()) {
  for (const Plan::Loop& loop : plan.loops) AssignErrands(loop);
}

// Products leave the memory idle, and the steps between them only wait for it. So the products take
// turns to fetch what those steps are the first to touch.
void LaneRunner::AssignErrands(const Plan::Loop& loop) {
  std::vector<int> products;
  for (int step = loop.begin; step < loop.end; ++step) {
    if (plan_.node(step).type().flops != nullptr) products.push_back(step);
  }
  std::set<ValueId> touched;
  size_t turn = 0;
  for (int step = loop.begin; step < loop.end && !products.empty(); ++step) {
    const Node& node = plan_.node(step);
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *operands) {
        if (!loop.slice_strides.contains(id) || !touched.insert(id).second) continue;
        const TensorSpec& spec = plan_.graph.spec(id);
        if (node.type().flops != nullptr || spec.pixel_step() >= 2 * spec.shape[1]) continue;
        const int product = products[turn++ % products.size()];
        if (errands_[product].size() == kMostUpcoming) continue;
        errands_[product].push_back({id, product < step ? 0 : 1});
      }
    }
  }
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
  for (int step = loop.begin; step < loop.end; ++step) {
    if (context.kernels[step].merge != nullptr) Merge(loop, step, busy, context);
  }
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
  std::array<Upcoming, kMostUpcoming> upcoming;
  size_t count = 0;
  for (const auto& [id, ahead] : errands_[step]) {
    if (slice + ahead == slices.end) continue;
    const TensorSpec& spec = plan_.graph.spec(id);
    upcoming[count++] = {address_of(id) + ahead * loop.slice_strides.at(id),
                         spec.count() / spec.shape[1], spec.pixel_step() * BytesOf(spec.type)};
  }
  context.kernels[step].run({operands, context.state, slice == slices.begin,
                             slice + 1 == slices.end, HostPart(),
                             std::span(upcoming).first(count)});
}

void LaneRunner::AddSums(const Plan::Loop& loop, int busy, const Context& context) const {
  // Calls visit(step, index, count, offset) for each sum of the loop.
  const auto for_each_sum = [&](const auto& visit) {
    for (int step = loop.begin; step < loop.end; ++step) {
      if (context.kernels[step].merge != nullptr) continue;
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

void LaneRunner::Merge(const Plan::Loop& loop, int step, int busy, const Context& context) const {
  const Node& node = plan_.node(step);
  const Kernel& kernel = context.kernels[step];
  std::array<int64_t, 2> offsets{};
  ForEachSum(plan_.graph, node, kernel,
             [&](size_t index, int64_t, int64_t offset) { offsets.at(index) = offset; });
  const int64_t count = plan_.graph.spec(node.outputs[0]).count();
  ParallelFor(lanes(), count, RoundUp(CeilDiv(kElementGrain, busy), 16), [&](Share share) {
    const auto total = [&](size_t index) {
      return reinterpret_cast<float*>(context.address_of(node.outputs[index])) + share.begin;
    };
    for (int lane = 1; lane < busy; ++lane) {
      const float* workspace = WorkspaceOf(step, lane, context) + share.begin;
      const Share slices = ShareOf(loop.count, busy, lane);
      kernel.merge(share.size(), {total(0), total(1)},
                   {workspace + offsets[0], workspace + offsets[1]},
                   static_cast<float>(slices.size()) / static_cast<float>(slices.end));
    }
  });
}

}  // namespace doppio
