#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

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

  // Where that hole began, or `end` if there is none.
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
        owners_(graph_.values.size()),
        last_use_(graph_.values.size(), kFreed) {
    std::iota(owners_.begin(), owners_.end(), 0);
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.Is<ops::View>()) owners_[node.outputs[0]] = owners_[node.inputs[0]];
      ForEachOwner(node, [&](ValueId owner) { last_use_[owner] = index; });
    }
    const auto keep = [&](ValueId value) { last_use_[owners_[value]] = kKept; };
    graph_.ForEachExport(keep);
    if (plan.loss != kNoValue) keep(plan.loss);
  }

  void Run(const Target& target) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.Is<ops::View>()) {
        Value alias = graph_.values[node.inputs[0]];
        alias.spec = graph_.spec(node.outputs[0]);
        graph_.values[node.outputs[0]] = std::move(alias);
      } else {
        PlaceOutputs(node, index);
        Plan::Step step{.node = index, .kernel = target.ChooseKernel(graph_, node)};
        step.workspace_offset = allocator_.Allocate(step.kernel.workspace_bytes);
        allocator_.Free(step.workspace_offset, step.kernel.workspace_bytes);
        plan_.steps.push_back(std::move(step));
      }
      ForEachOwner(node, [&](ValueId owner) {
        if (!DiesAt(owner, index)) return;
        allocator_.Free(graph_.values[owner].offset, graph_.spec(owner).bytes());
        last_use_[owner] = kFreed;
      });
    }
    plan_.arena_bytes = allocator_.size();
  }

 private:
  static constexpr int kFreed = -1;
  static constexpr int kKept = -2;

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

  // An input whose memory the first output can take over. It is in cache, and needs no new lines.
  ValueId FindDonor(const Node& node, int index) const {
    const auto owner_of = [&](ValueId value) { return value == kNoValue ? value : owners_[value]; };
    for (size_t i = 0; in_place_ && i < node.inputs.size(); ++i) {
      const ValueId owner = owner_of(node.inputs[i]);
      if (owner != kNoValue && MayOverwrite(node, i) && DiesAt(owner, index) &&
          std::ranges::count(node.inputs, owner, owner_of) == 1) {
        return owner;
      }
    }
    return kNoValue;
  }

  void PlaceOutputs(const Node& node, int index) {
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kNoValue) continue;
      Value& output = graph_.values[node.outputs[i]];
      if (output.space != Space::kArena) continue;
      if (const ValueId donor = i == 0 ? FindDonor(node, index) : kNoValue; donor != kNoValue) {
        output.offset = graph_.values[donor].offset;
        last_use_[donor] = kFreed;
      } else {
        output.offset = allocator_.Allocate(output.spec.bytes());
      }
    }
  }

  Plan& plan_;
  Graph& graph_;
  bool in_place_;
  std::vector<ValueId> owners_;  // The value whose memory a View looks at, or the value itself.
  std::vector<int> last_use_;    // Of each owner, as a node's index.
  OffsetAllocator allocator_;
};

}  // namespace

bool MayOverwrite(const Node& node, size_t index) {
  if (node.Is<ops::ConvolutionDataGrad, ops::PoolGrad>()) return index == ops::kAddendInput;
  if (node.Is<ops::NormalizeGrad, ops::Sum>()) return index <= 1;
  return index == 0 && node.Is<ops::Relu, ops::ReluGrad, ops::Dropout, ops::Affine, ops::Normalize,
                               ops::Activation, ops::ActivationGrad, ops::PRelu>();
}

void PlaceInArena(Plan& plan, const Target& target, bool in_place) {
  Placer(plan, in_place).Run(target);
}

}  // namespace doppio
