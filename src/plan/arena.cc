#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "graph/op_type.h"
#include "plan/owners.h"
#include "plan/passes.h"

namespace doppio {
namespace {

// Best fit with coalescing. Training frees in nearly the reverse order of allocation, which leaves
// few holes, and the cost stays n log n for very deep nets.
class OffsetAllocator {
 public:
  int64_t Allocate(int64_t bytes) {
    bytes = RoundUp(bytes, kAlignment);
    if (bytes == 0) return 0;
    if (const auto fit = holes_by_size_.lower_bound({bytes, 0}); fit != holes_by_size_.end()) {
      const auto [size, offset] = *fit;
      RemoveHole(offset);
      if (size > bytes) AddHole(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = TakeHoleEndingAt(end_);
    end_ = offset + bytes;
    return offset;
  }

  void Free(int64_t offset, int64_t bytes) {
    if (bytes == 0) return;
    int64_t end = offset + RoundUp(bytes, kAlignment);
    if (holes_.contains(end)) end += RemoveHole(end);
    offset = TakeHoleEndingAt(offset);
    AddHole(offset, end - offset);
  }

  int64_t size() const { return end_; }

 private:
  static constexpr int64_t kAlignment = 64;

  void AddHole(int64_t offset, int64_t size) {
    holes_[offset] = size;
    holes_by_size_.emplace(size, offset);
  }

  int64_t RemoveHole(int64_t offset) {
    const int64_t size = holes_.extract(offset).mapped();
    holes_by_size_.erase({size, offset});
    return size;
  }

  // Removes the hole that ends at `end` and returns its start. Without one, it returns `end`.
  int64_t TakeHoleEndingAt(int64_t end) {
    auto hole = holes_.lower_bound(end);
    if (hole == holes_.begin()) return end;
    --hole;
    return hole->first + hole->second == end ? end - RemoveHole(hole->first) : end;
  }

  std::map<int64_t, int64_t> holes_;
  std::set<std::pair<int64_t, int64_t>> holes_by_size_;
  int64_t end_ = 0;
};

class Placer {
 public:
  Placer(Plan& plan, bool in_place)
      : plan_(plan),
        graph_(plan.graph),
        in_place_(in_place),
        owners_(FindOwners(plan)),
        last_use_(graph_.values.size(), kFreed),
        placed_(graph_.values.size()) {
    // What a loop uses lives to its end, since the next slice comes back to it.
    auto loop = plan.loops.begin();
    int step = 0;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (loop != plan.loops.end() && step == loop->end) ++loop;
      const bool loops = loop != plan.loops.end() && step >= loop->begin && !node.is_view();
      ends_.push_back(loops ? index + loop->end - 1 - step : index);
      ForEachOwner(node, [&](ValueId owner) { last_use_[owner] = ends_[index]; });
      step += node.is_view() ? 0 : 1;
    }
    const auto keep = [&](ValueId value) { last_use_[owners_[value]] = kKept; };
    graph_.ForEachExport(keep);
    if (plan.loss != kNoValue) keep(plan.loss);
  }

  void Run(const Target& target) {
    for (int begin = 0; begin < std::ssize(graph_.nodes); begin = ends_[begin] + 1) {
      const int last = ends_[begin];
      const size_t first_step = plan_.steps.size();
      for (int index = begin; index <= last; ++index) Place(index, begin == last, target);
      for (const Plan::Step& step : std::span(plan_.steps).subspan(first_step)) {
        allocator_.Free(step.workspace_offset, step.kernel.workspace_bytes);
      }
      for (int index = begin; index <= last; ++index) {
        ForEachOwner(graph_.nodes[index], [&](ValueId owner) {
          if (!DiesAt(owner, last)) return;
          allocator_.Free(graph_.values[owner].offset, graph_.spec(owner).bytes());
          last_use_[owner] = kFreed;
        });
      }
    }
    plan_.arena_bytes = allocator_.size();
  }

 private:
  static constexpr int kFreed = -1;
  static constexpr int kKept = -2;

  void Place(int index, bool runs_once, const Target& target) {
    const Node& node = graph_.nodes[index];
    if (node.is_view()) {
      Follow(node.outputs[0], node.inputs[0], 0);
      return;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      const bool may_take =
          in_place_ && runs_once && i == 0 && owners_[node.outputs[0]] == node.outputs[0];
      Allocate(owners_[node.outputs[i]], may_take ? FindDonor(node, index) : kNoValue);
    }
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *operands) PlacePart(value);
    }
    Plan::Step step{.node = index, .kernel = target.ChooseKernel(graph_, node)};
    step.workspace_offset = allocator_.Allocate(step.kernel.workspace_bytes);
    plan_.steps.push_back(std::move(step));
  }

  void Follow(ValueId id, ValueId leader, int64_t bytes) {
    Value& value = graph_.values[id];
    value.space = graph_.values[leader].space;
    value.offset = graph_.values[leader].offset + bytes;
    value.input = graph_.values[leader].input;
    placed_[id] = true;
  }

  // Places a part and every whole around it, from the outermost inwards.
  void PlacePart(ValueId id) {
    std::vector<ValueId> parts;
    for (; id != kNoValue && owners_[id] != id && !placed_[id]; id = graph_.values[id].whole) {
      parts.push_back(id);
    }
    for (; !parts.empty(); parts.pop_back()) {
      const Value& part = graph_.values[parts.back()];
      Follow(parts.back(), part.whole, part.first_channel * BytesOf(part.spec.type));
    }
  }

  template <typename Visit>
  void ForEachOwner(const Node& node, Visit visit) const {
    for (const auto* operands : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *operands) {
        if (value != kNoValue) visit(owners_[value]);
      }
    }
  }

  bool DiesAt(ValueId owner, int index) const {
    return last_use_[owner] == index && graph_.values[owner].space == Space::kArena;
  }

  // Returns an input whose memory, which is already in cache, the first output can take over.
  ValueId FindDonor(const Node& node, int index) const {
    const auto owner_of = [&](ValueId value) { return value == kNoValue ? value : owners_[value]; };
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId owner = owner_of(node.inputs[i]);
      if (owner != kNoValue && node.type().in_place.contains(i) && DiesAt(owner, index) &&
          graph_.spec(node.inputs[i]).pitch == 0 &&
          std::ranges::count(node.inputs, owner, owner_of) == 1) {
        return owner;
      }
    }
    return kNoValue;
  }

  // The first part to be written brings its whole into being.
  void Allocate(ValueId owner, ValueId donor) {
    Value& value = graph_.values[owner];
    if (value.space != Space::kArena || placed_[owner]) return;
    placed_[owner] = true;
    if (donor != kNoValue) {
      value.offset = graph_.values[donor].offset;
      last_use_[donor] = kFreed;
    } else {
      value.offset = allocator_.Allocate(value.spec.bytes());
    }
  }

  Plan& plan_;
  Graph& graph_;
  bool in_place_;
  std::vector<ValueId> owners_;
  std::vector<int> last_use_;  // The index of the last node that uses each owner.
  std::vector<int> ends_;      // The last node of each node's loop, or that node itself.
  std::vector<bool> placed_;
  OffsetAllocator allocator_;
};

}  // namespace

void PlaceInArena(Plan& plan, const Target& target, bool in_place) {
  Placer(plan, in_place).Run(target);
}

}  // namespace doppio
