// Takes a few samples at a time through a run of nodes, so that each finds the results of those
// before it in cache. A value that only the run uses needs memory for one slice in each lane.
// Lanes do not wait for each other within a run, and each keeps to its own part of the batch.

#include <algorithm>
#include <optional>
#include <set>

#include "graph/op_type.h"
#include "graph/ops/normalization.h"
#include "plan/passes.h"

namespace doppio {
namespace {

bool IsImages(const Graph& graph, ValueId value) {
  return value != kNoValue && graph.spec(value).layout == Layout::kChannelsLast;
}

template <typename AnyNode, typename Visit>
void ForEachImages(const Graph& graph, AnyNode& node, Visit visit) {
  for (auto* operands : {&node.inputs, &node.outputs}) {
    for (auto& value : *operands) {
      if (IsImages(graph, value)) visit(value);
    }
  }
}

// What a run of nodes asks of a slice.
struct Demand {
  int64_t batch = 0;
  int64_t least = 0;  // The fewest samples in a slice, or 0 if the nodes need the whole batch.
  int64_t sample_bytes = 0;  // The most that any one of the nodes reads and writes for a sample.
};

class LoopFinder {
 public:
  LoopFinder(Plan& plan, const Target& target)
      : plan_(plan),
        graph_(plan.graph),
        target_(target),
        lanes_(target.LanesForSlices()),
        uses_(graph_.values.size()) {
    graph_.ForEachExport([&](ValueId value) { ++uses_[value]; });
    for (const Node& node : graph_.nodes) {
      ForEachImages(graph_, node, [&](ValueId value) { ++uses_[value]; });
    }
    for (const Value& value : graph_.values) {
      if (value.whole != kNoValue) ++uses_[value.whole];
    }
  }

  void Run() {
    const int nodes = static_cast<int>(graph_.nodes.size());
    int step = 0;
    for (int begin = 0, end = 0; begin < nodes; begin = end) {
      Demand demand = DemandOf(graph_.nodes[begin]);
      std::set<ValueId> sums;  // These are known only when the loop has ended.
      for (end = begin + 1; end < nodes && SliceFor(demand); ++end) {
        for (const ValueId output : graph_.nodes[end - 1].outputs) {
          if (output != kNoValue && !IsImages(graph_, output)) sums.insert(output);
        }
        const Node& node = graph_.nodes[end];
        if (std::ranges::any_of(node.inputs, [&](ValueId id) { return sums.contains(id); })) break;
        const Demand next = DemandOf(node);
        const Demand both{demand.batch, std::max(demand.least, next.least),
                          std::max(demand.sample_bytes, next.sample_bytes)};
        if (next.batch != demand.batch || !SliceFor(next) || !SliceFor(both)) break;
        demand = both;
      }
      if (IsBetterInPlace(begin, end)) end = begin + 1;
      if (end - begin > 1) AddLoop(begin, end, step, demand.batch, SliceFor(demand).value_or(1));
      if (!graph_.nodes[begin].is_view()) step += end - begin;
    }
  }

 private:
  Demand DemandOf(const Node& node) const {
    Demand demand{.least = node.type().sliceable ? target_.LeastSlice(graph_, node) : 0};
    if (demand.least == 0) return demand;
    ForEachImages(graph_, node, [&](ValueId value) {
      demand.batch = graph_.shape(value)[0];
      demand.sample_bytes += graph_.spec(value).bytes() / std::max<int64_t>(demand.batch, 1);
    });
    return demand;
  }

  // Nothing is computed in place in a loop. That is a loss for a gradient that finds nothing in
  // cache since it is the first node, and whose result must go to memory too.
  bool IsBetterInPlace(int begin, int end) const {
    const Node& first = graph_.nodes[begin];
    if (!first.Is<ops::NormalizeGrad>() || first.outputs[0] == kNoValue) return false;
    int uses = 0;
    for (int index = begin; index < end; ++index) {
      ForEachImages(graph_, graph_.nodes[index],
                    [&](ValueId value) { uses += value == first.outputs[0] ? 1 : 0; });
    }
    return uses < uses_[first.outputs[0]];
  }

  // Returns the most samples that fit the cache and divide the batch. If the kernels need more than
  // that, it returns as few as they can do with. It returns nothing if a lone lane has room for the
  // whole batch, or if even the smallest slice is several times the size of the cache. Slices must
  // also keep most lanes busy, and smaller ones win if they do that better.
  std::optional<int64_t> SliceFor(const Demand& demand) const {
    constexpr int64_t kOverflow = 4;
    constexpr double kEvenEnough = 15.0 / 16;
    const bool fits = demand.batch * demand.sample_bytes <= lanes_.cache_bytes;
    if (demand.least == 0 || (fits && lanes_.count == 1)) return std::nullopt;
    // The more lanes share the memory and wait at each barrier, the more idle time slices are
    // worth.
    double least_use = 1 - std::min(0.25, lanes_.count / 32.0);
    std::optional<int64_t> best;
    for (int64_t samples = demand.least; 2 * samples <= demand.batch; ++samples) {
      if (samples * demand.sample_bytes > lanes_.cache_bytes * (best ? 1 : kOverflow)) break;
      if (demand.batch % samples != 0) continue;
      const int64_t slices = demand.batch / samples;
      const double use =
          static_cast<double>(slices) / static_cast<double>(RoundUp(slices, lanes_.count));
      if (use < least_use) continue;
      best = samples;
      least_use = std::max(least_use, std::min(use, kEvenEnough));
    }
    return best;
  }

  void AddLoop(int begin, int end, int step, int64_t batch, int64_t samples) {
    Plan::Loop loop{step, step + end - begin, batch / samples};
    std::map<ValueId, int> inner_uses;
    for (int index = begin; index < end; ++index) {
      ForEachImages(graph_, graph_.nodes[index], [&](ValueId value) { ++inner_uses[value]; });
    }
    std::map<ValueId, ValueId> slices;
    for (const auto& [id, uses] : inner_uses) {
      Value slice{.spec = graph_.spec(id), .whole = id};
      slice.spec.shape = slice.spec.shape.With(0, samples);
      const int64_t stride = slice.spec.bytes() / slice.spec.shape[1] * slice.spec.pixel_step();
      const bool is_inner =
          uses == uses_[id] && slice.spec.pitch == 0 && graph_.values[id].space == Space::kArena;
      if (is_inner) {
        Value of_all_lanes = slice;
        of_all_lanes.spec.shape = slice.spec.shape.With(0, samples * lanes_.count);
        slice.whole = graph_.AddValue(std::move(of_all_lanes));
      }
      slices[id] = graph_.AddValue(std::move(slice));
      (is_inner ? loop.lane_strides : loop.slice_strides)[slices[id]] = stride;
    }
    for (int index = begin; index < end; ++index) {
      ForEachImages(graph_, graph_.nodes[index], [&](ValueId& value) { value = slices.at(value); });
    }
    plan_.loops.push_back(std::move(loop));
  }

  Plan& plan_;
  Graph& graph_;
  const Target& target_;
  Lanes lanes_;
  std::vector<int> uses_;  // Reads and writes of each value, and parts that lie in it.
};

}  // namespace

void FindLoops(Plan& plan, const Target& target) { LoopFinder(plan, target).Run(); }

}  // namespace doppio
