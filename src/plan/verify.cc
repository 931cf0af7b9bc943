#include "plan/verify.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "graph/op_type.h"
#include "graph/ops/update.h"
#include "plan/owners.h"

namespace doppio {
namespace {

// Which value each stretch of the arena holds.
class ArenaModel {
 public:
  explicit ArenaModel(const Plan& plan)
      : plan_(plan), owners_(FindOwners(plan)), begun_(owners_.size()) {}

  bool Holds(ValueId id) const {
    return !InArena(id) || Holds(plan_.graph.values[owners_[id]].offset, owners_[id]);
  }
  bool Holds(int64_t offset, ValueId id) const {
    const auto found = contents_.find(offset);
    return found != contents_.end() && found->second.value == id;
  }
  // Whether the parts of its whole that were written before are still there.
  bool HoldsOtherParts(ValueId id) const {
    return !InArena(id) || !begun_[owners_[id]] || Holds(id);
  }

  // Both return false for memory beyond the arena.
  bool Write(ValueId id) {
    if (!InArena(id)) return true;
    const ValueId owner = owners_[id];
    begun_[owner] = true;
    return Write(plan_.graph.values[owner].offset, plan_.graph.spec(owner).bytes(), owner);
  }
  bool Write(int64_t offset, int64_t bytes, ValueId id) {
    if (bytes == 0) return true;
    auto first = contents_.lower_bound(offset);
    if (first != contents_.begin() && std::prev(first)->second.end > offset) --first;
    contents_.erase(first, contents_.lower_bound(offset + bytes));
    contents_[offset] = {.end = offset + bytes, .value = id};
    return offset >= 0 && offset + bytes <= plan_.arena_bytes;
  }

  bool SamePlace(ValueId a, ValueId b) const {
    return InArena(a) && InArena(b) && plan_.graph.values[a].offset == plan_.graph.values[b].offset;
  }

 private:
  struct Stretch {
    int64_t end = 0;
    ValueId value = kNoValue;
  };

  bool InArena(ValueId id) const {
    return id != kNoValue && plan_.graph.values[id].space == Space::kArena;
  }

  const Plan& plan_;
  std::vector<ValueId> owners_;
  std::vector<bool> begun_;
  std::map<int64_t, Stretch> contents_;
};

// The id that stands for a step's workspace in the model.
ValueId WorkspaceOf(const Plan::Step& step) { return kNoValue - 1 - step.node; }

const char* ReplayStep(const Plan::Step& step, const Node& node, ArenaModel& arena) {
  const auto holds = [&](ValueId id) { return arena.Holds(id); };
  if (!std::ranges::all_of(node.inputs, holds)) return "reads a value that is not there";
  if (!std::ranges::all_of(node.outputs, [&](ValueId id) { return arena.HoldsOtherParts(id); })) {
    return "writes a part of a value that is not there";
  }
  bool inside = arena.Write(step.workspace_offset, step.kernel.workspace_bytes, WorkspaceOf(step));
  for (const ValueId output : node.outputs) inside = arena.Write(output) && inside;
  // Again, to find an output that it overlaps.
  arena.Write(step.workspace_offset, step.kernel.workspace_bytes, WorkspaceOf(step));
  if (!inside) return "writes beyond the arena";
  if (!std::ranges::all_of(node.outputs, holds)) return "has outputs that overlap";
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const bool in_place =
        node.type().in_place.contains(i) && arena.SamePlace(node.inputs[i], node.output(0));
    if (!in_place && !holds(node.inputs[i])) return "overwrites an input";
  }
  return nullptr;
}

// Whether the loop's operands and workspaces are all still there, as its next slice needs them.
bool HoldsAllOf(const Plan& plan, const Plan::Loop& loop, const ArenaModel& arena) {
  const auto holds = [&](ValueId id) { return arena.Holds(id); };
  for (int index = loop.begin; index < loop.end; ++index) {
    const Plan::Step& step = plan.steps[index];
    if (!std::ranges::all_of(plan.node(index).inputs, holds) ||
        !std::ranges::all_of(plan.node(index).outputs, holds) ||
        (step.kernel.workspace_bytes > 0 &&
         !arena.Holds(step.workspace_offset, WorkspaceOf(step)))) {
      return false;
    }
  }
  return true;
}

std::string VerifyArena(const Plan& plan) {
  ArenaModel arena(plan);
  auto loop = plan.loops.begin();
  for (int step = 0; step < plan.size(); ++step) {
    if (const char* fault = ReplayStep(plan.steps[step], plan.node(step), arena)) {
      return fmt::format("step {} {}", step, fault);
    }
    if (loop == plan.loops.end() || loop->end != step + 1) continue;
    if (!HoldsAllOf(plan, *loop, arena)) {
      return fmt::format("the loop that ends with step {} overwrites what it needs", step);
    }
    ++loop;
  }
  for (const Graph::Blob& result : plan.graph.results) {
    if (!arena.Holds(result.value)) return fmt::format("result {} is lost", result.name);
  }
  return arena.Holds(plan.loss) ? "" : "the loss is lost";
}

// The parts of the gradient buffer that a node writes.
std::vector<Range> WrittenGradients(const Graph& graph, const Node& node) {
  if (const auto* add = node.As<ops::AddShard>()) return {add->range};
  std::vector<Range> ranges;
  for (const ValueId id : node.outputs) {
    if (id == kNoValue || graph.values[id].space != Space::kGradients) continue;
    ranges.push_back(
        {graph.values[id].offset / static_cast<int64_t>(sizeof(float)), graph.spec(id).count()});
  }
  return ranges;
}

std::string VerifyBuckets(const Plan& plan) {
  if (!std::ranges::is_sorted(plan.buckets, {}, &Bucket::after_step)) {
    return "buckets are out of order";
  }
  std::vector<Bucket> buckets = plan.buckets;
  const auto end_of = [](const Bucket& bucket) { return bucket.range.end(); };
  std::ranges::sort(buckets, {}, end_of);
  for (size_t i = 1; i < buckets.size(); ++i) {
    if (buckets[i].range.begin < buckets[i - 1].range.end()) return "buckets overlap";
  }
  for (int step = 0; step < plan.size(); ++step) {
    for (const Range& range : WrittenGradients(plan.graph, plan.node(step))) {
      auto bucket = std::ranges::upper_bound(buckets, range.begin, {}, end_of);
      for (int64_t at = range.begin; at < range.end(); at = (bucket++)->range.end()) {
        if (bucket == buckets.end() || bucket->range.begin > at) {
          return fmt::format("step {} writes a gradient that is in no bucket", step);
        }
        if (bucket->after_step < step || bucket->after_step >= plan.size()) {
          return fmt::format("step {} writes a gradient whose bucket does not follow it", step);
        }
      }
    }
  }
  return "";
}

std::string VerifyContributions(const Plan& plan) {
  std::map<int64_t, int64_t> written;  // Counts, by where they begin.
  for (int step = 0; step < plan.size(); ++step) {
    if (plan.node(step).Is<ops::AddShard>()) continue;
    for (const Range& range : WrittenGradients(plan.graph, plan.node(step)))
      written[range.begin] = range.count;
  }
  const auto is_written = [&](const Contribution& c) {
    return written[c.range.begin] == c.range.count;
  };
  return std::ranges::all_of(plan.contributions, is_written) ? "" : "no step writes a contribution";
}

}  // namespace

std::string Verify(const Plan& plan) {
  for (const auto check : {VerifyArena, VerifyBuckets, VerifyContributions}) {
    if (std::string fault = check(plan); !fault.empty()) return fault;
  }
  return "";
}

}  // namespace doppio
