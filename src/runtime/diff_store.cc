#include "runtime/diff_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "format/prototxt/layer_types.h"
#include "runtime/net.h"

namespace doppio {

namespace {

bool Fits(const Tensor& gradient, const Shape& shape) {
  return gradient.owner && gradient.spec.count() == shape.Count();
}

}  // namespace

DiffStore::DiffStore(Job& job, Net& net) : job_(job), net_(net), passes_(net.layers().end) {
  for (int index = 0; index < net.layers().end; ++index) {
    takers_.emplace_back(net.outline().tops[index].size());
    const caffe::LayerParameter& layer = net.definition().net.layer(index);
    if (HasFlag(layer.type(), LayerFlags::kMetric)) continue;
    for (int i = 0; i < layer.bottom_size(); ++i) {
      const TopId top = net.outline().bottoms[index][i];
      if (layer.propagate_down().empty() || layer.propagate_down(i)) {
        takers_[top.layer][top.index].push_back(index);
      }
    }
  }
}

void DiffStore::Clear() { std::ranges::fill(passes_, nullptr); }

void DiffStore::Keep(BackwardRecord record, TensorsByTop known) {
  const LayerRange layers = record.layers;
  std::fill(passes_.begin() + layers.begin, passes_.begin() + layers.end,
            std::make_shared<Kept>(
                Kept{std::move(record), std::move(known), ++kept_, net_.blobs().passes()}));
  std::erase_if(written_, [&](const auto& blob) {
    const Kept* const last = LastPassOver(blob.first);
    return last != nullptr && last->order == kept_;
  });
}

std::map<std::string, StoredBlob> DiffStore::Read(const std::vector<std::string>& names) {
  std::map<Kept*, std::set<TopId>> unknown;
  for (const std::string& name : names) {
    if (Known(name)) continue;
    Kept* const kept = LastPassOver(name);
    unknown[kept].insert(net_.TopBefore(name, kept->record.layers.begin));
  }
  for (const auto& [kept, tops] : unknown) Gradients(*kept, kept->record.layers.begin, tops);
  std::map<std::string, StoredBlob> diffs;
  for (const std::string& name : names) diffs[name] = Known(name).value_or(Tensor{}).ToBlob();
  return diffs;
}

void DiffStore::Write(const std::string& name, std::span<const float> values) {
  Tensor diff = CheckedTensor(fmt::format("the diff of blob \"{}\"", name),
                              net_.blobs().ShapeOf(name), values);
  const std::optional<Tensor> known = Known(name);
  if (known && known->Equals(diff)) return;
  if (LastPassOver(name) == nullptr && LossWeightOf(name).Equals(diff)) {
    written_.erase(name);
  } else {
    written_[name] = std::move(diff);
  }
}

bool DiffStore::has_written_seeds() const {
  return std::ranges::any_of(std::views::keys(written_), [&](const std::string& name) {
    return TakersOf(net_.TopsNamed(name).back()).empty();
  });
}

std::set<int> DiffStore::Backward(LayerRange layers, const std::vector<std::string>& wanted) {
  BackwardRecord record{.layers = layers};
  AddSeeds(record);
  SeedForcedHostLayers(record);
  // Host layers are asked for the gradients that Caffe computes, whatever the program reads.
  const std::vector<TopId> forced = ForcedTops(net_);
  const GradientRoute host_route = record.RouteTo(net_, forced);

  // An earlier layer's pass starts from the gradients on the cut.
  std::set<TopId> unique = net_.TopsTakenBy(layers);
  for (const std::string& name : wanted) unique.insert(net_.TopBefore(name, layers.begin));
  unique.insert(forced.begin(), forced.end());
  std::erase_if(unique, [&](TopId top) { return top.layer >= layers.end; });
  const std::vector<TopId> tops(unique.begin(), unique.end());

  record.passes = net_.blobs().PassesAsEdited(layers, record.RouteTo(net_, tops));
  for (const auto& [layer, instance] : net_.host_layers()) {
    // Only a layer with a pass of its own sees other values than it has run with.
    if (record.passes[layer] == net_.blobs().passes()[layer]) continue;
    net_.feed().ShowInputs(layer, record.passes[layer]->blobs.tops);
  }
  BackwardRecord::Outcome outcome = record.Run(job_, net_, tops, host_route);
  TensorsByTop known;
  for (const TopId top : tops) known[top] = std::move(outcome.gradients[top]);
  Keep(std::move(record), std::move(known));
  return std::move(outcome.parameters);
}

// A top that none of the layers takes starts from the diff that its blob holds. Any other starts
// from its loss weight, and from what later layers have given it.
void DiffStore::AddSeeds(BackwardRecord& record) {
  const LayerRange layers = record.layers;
  std::set<TopId> tops = net_.TopsTakenBy(layers);
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    for (int i = 0; i < std::ssize(takers_[layer]); ++i) tops.insert({layer, i});
  }
  std::vector<std::string> as_they_are;
  std::map<Kept*, std::set<TopId>> from_later_layers;
  for (const TopId top : tops) {
    const Graph::Blob& blob = net_.outline().top(top);
    const std::vector<int>& takers = TakersOf(top);
    const bool is_inside = layers.Contains(top.layer);
    const bool is_taken_here = !takers.empty() && takers.front() < layers.end;
    if (is_inside && !is_taken_here && !blob.name.empty() &&
        net_.TopBefore(blob.name, layers.end) == top &&
        (written_.contains(blob.name) ||
         (blob.loss_weight == 0 && LastPassOver(blob.name) != nullptr))) {
      if (written_.contains(blob.name) || StillSeeds(*LastPassOver(blob.name), top)) {
        as_they_are.push_back(blob.name);
      }
      continue;
    }
    if (is_inside && blob.loss_weight != 0) record.losses.push_back({top, blob.loss_weight});
    const auto later = std::ranges::find_if(
        takers, [&](int taker) { return taker >= layers.end && passes_[taker]; });
    if (later != takers.end() && StillSeeds(*passes_[*later], top)) {
      from_later_layers[passes_[*later].get()].insert(top);
    }
  }
  AddHeldDiffs(record, as_they_are);
  for (const auto& [kept, its_tops] : from_later_layers) {
    const int begin = std::max(layers.end, kept->record.layers.begin);
    for (auto& [top, seed] : Gradients(*kept, begin, its_tops)) {
      if (Fits(seed, net_.blobs().ShapeOf(top))) record.seeds[top] = std::move(seed);
    }
  }
}

void DiffStore::AddHeldDiffs(BackwardRecord& record, const std::vector<std::string>& names) {
  for (auto& [name, diff] : Read(names)) {
    // Zeros would only lead the pass through a branch that adds nothing.
    const auto is_zero = [](float value) { return value == 0; };
    if (!written_.contains(name) && std::ranges::all_of(diff.data, is_zero)) continue;
    const TopId top = net_.TopBefore(name, record.layers.end);
    Tensor seed = Tensor::Adopt(std::move(diff));
    if (Fits(seed, net_.blobs().ShapeOf(top))) record.seeds[top] = std::move(seed);
  }
}

// With force_backward, Caffe calls a layer even if no gradient reaches it.
void DiffStore::SeedForcedHostLayers(BackwardRecord& record) const {
  if (!net_.definition().net.force_backward()) return;
  for (const int layer : std::views::keys(net_.host_layers())) {
    for (int i = 0; record.layers.Contains(layer) && i < std::ssize(takers_[layer]); ++i) {
      record.seeds.try_emplace({layer, i});
    }
  }
}

bool DiffStore::StillSeeds(Kept& kept, TopId top) const {
  const KeptPass* const then = kept.forward[top.layer].get();
  if (then != nullptr && then->ShapeOf(top).Count() != net_.blobs().ShapeOf(top).Count()) {
    kept.resized.insert(top);
  }
  return !kept.resized.contains(top);
}

DiffStore::Kept* DiffStore::LastPassOver(const std::string& name) const {
  Kept* last = nullptr;
  for (const TopId top : net_.TopsNamed(name)) {
    for (const int layer : TakersOf(top)) {
      Kept* const kept = passes_[layer].get();
      if (kept != nullptr && (last == nullptr || kept->order > last->order)) last = kept;
    }
  }
  return last;
}

TensorsByTop DiffStore::Gradients(Kept& kept, int begin, const std::set<TopId>& tops) {
  TensorsByTop& known = begin == kept.record.layers.begin ? kept.known : kept.known_from[begin];
  std::vector<TopId> unknown;
  std::ranges::copy_if(tops, std::back_inserter(unknown),
                       [&](TopId top) { return !known.contains(top); });
  if (!unknown.empty()) {
    TensorsByTop computed = kept.record.Repeat(job_, net_, begin, unknown);
    for (const TopId top : unknown) known[top] = std::move(computed[top]);
  }
  TensorsByTop gradients;
  for (const TopId top : tops) gradients[top] = known.at(top);
  return gradients;
}

std::optional<Tensor> DiffStore::Known(const std::string& name) const {
  const Shape& shape = net_.blobs().ShapeOf(name);
  Tensor diff;
  if (written_.contains(name)) {
    diff = written_.at(name);
  } else if (const Kept* const kept = LastPassOver(name)) {
    const auto found = kept->known.find(net_.TopBefore(name, kept->record.layers.begin));
    if (found == kept->known.end()) return std::nullopt;
    diff = found->second;
  }
  if (!Fits(diff, shape)) return LossWeightOf(name);
  diff.spec.shape = shape;
  return diff;
}

Tensor DiffStore::LossWeightOf(const std::string& name) const {
  const Shape& shape = net_.blobs().ShapeOf(name);
  const float weight = net_.outline().top(net_.TopsNamed(name).back()).loss_weight;
  return Tensor::Adopt({shape, std::vector<float>(shape.Count(), weight)});
}

}  // namespace doppio
