#include "runtime/blob_store.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "runtime/backward_pass.h"
#include "runtime/net.h"

namespace doppio {

BlobStore::BlobStore(Job& job, Net& net) : job_(job), net_(net), passes_(net.layers().end) {}

void BlobStore::Clear() {
  std::ranges::fill(passes_, nullptr);
  is_empty_ = true;
  written_.clear();
  reshaped_.clear();
}

void BlobStore::Keep(KeptPass pass) {
  for (auto& [index, tensor] : pass.blobs.fed) {
    tensor = tensor.Owned();
    const Graph::Input& input = net_.graph().inputs[index];
    if (input.kind != Graph::Input::Kind::kBlob) continue;
    pass.blobs.tops[net_.TopsNamed(input.name).front()] = tensor;
  }
  pass.state.last_on_rank = false;  // Repeating the pass must send nothing to other ranks.
  pass.order = ++kept_;
  pass.learned_version = job_.learned_version;
  const LayerRange layers = pass.layers;
  std::fill(passes_.begin() + layers.begin, passes_.begin() + layers.end,
            std::make_shared<KeptPass>(std::move(pass)));
  is_empty_ = false;
  std::erase_if(written_, [&](const auto& blob) {
    return layers.Contains(net_.TopBefore(blob.first, layers.end).layer);
  });
}

std::map<std::string, StoredBlob> BlobStore::Read(const std::vector<std::string>& names) {
  std::set<TopId> tops;
  for (const std::string& name : names) {
    if (!written_.contains(name)) tops.insert(LastWritten(name));
  }
  Find(tops);  // One run computes them all.
  std::map<std::string, StoredBlob> blobs;
  for (const std::string& name : names) {
    blobs[name] = written_.contains(name) ? written_.at(name).ToBlob() : Read(LastWritten(name));
  }
  return blobs;
}

StoredBlob BlobStore::Read(TopId top) {
  StoredBlob blob = Find({top}).at(top).ToBlob();
  if (net_.outline().top(top).is_list) return TrimList(std::move(blob));
  return blob;
}

void BlobStore::Write(const std::string& name, Tensor values) {
  const TopId top = LastWritten(name);
  if (const KeptPass* const pass = passes_[top.layer].get()) {
    const auto known = pass->blobs.tops.find(top);
    if (known != pass->blobs.tops.end() && known->second.Equals(values)) {
      written_.erase(name);
      return;
    }
  }
  written_[name] = std::move(values);
}

const Shape& BlobStore::ShapeOf(const std::string& name) const {
  return written_.contains(name) ? written_.at(name).spec.shape : ShapeOf(LastWritten(name));
}

const Shape& BlobStore::ShapeOf(TopId top) const {
  if (passes_[top.layer]) return passes_[top.layer]->ShapeOf(top);
  const CallerFeed& caller = net_.feed().caller();
  if (caller.Fills(top)) return caller.CurrentShape(net_.outline().top(top).name);
  return reshaped_.contains(top) ? reshaped_.at(top) : net_.outline().shape(top);
}

void BlobStore::Reshape() {
  std::map<std::string, Shape> shapes = net_.feed().caller().changed_shapes();
  for (const auto& [name, values] : written_) {
    const TopId top = net_.TopsNamed(name).front();
    if (HasFlag(net_.graph().layers[top.layer].type, LayerFlags::kReadsSource)) {
      shapes[name] = values.spec.shape;
    }
  }
  const NetOutline outline = net_.Outline({.input_shapes = std::move(shapes)});
  std::map<TopId, Shape> reshaped;
  for (int layer = 0; layer < net_.layers().end; ++layer) {
    for (int i = 0; i < std::ssize(outline.tops[layer]); ++i) {
      reshaped[{layer, i}] = outline.shape({layer, i});
    }
  }
  std::erase_if(written_, [&](const auto& blob) {
    return blob.second.spec.shape != reshaped.at(LastWritten(blob.first));
  });
  const auto is_same = [&](const auto& top) { return ShapeOf(top.first) == top.second; };
  if (std::ranges::all_of(reshaped, is_same)) return;
  std::ranges::fill(passes_, nullptr);
  is_empty_ = true;
  reshaped_ = std::move(reshaped);
}

TensorsByTop BlobStore::InputsOf(LayerRange layers) {
  TensorsByTop inputs;
  std::map<TopId, TopId> holders;  // An in-place layer may have written the blob since.
  for (const TopId top : net_.TopsTakenBy(layers)) {
    const std::string& name = net_.outline().top(top).name;
    if (net_.feed().caller().Fills(top)) {
      inputs[top] = net_.feed().caller().ValuesOf(name);
    } else if (written_.contains(name)) {
      inputs[top] = written_.at(name);
    } else {
      holders[top] = LastWritten(name);
    }
  }
  const auto tops = std::views::values(holders);
  const TensorsByTop found = Find({tops.begin(), tops.end()});
  for (const auto& [top, holder] : holders) inputs[top] = found.at(holder);
  return inputs;
}

KeptPasses BlobStore::PassesAsEdited(LayerRange layers, const GradientRoute& route) {
  std::vector<int> apart;
  std::map<KeptPass*, std::set<TopId>> their_bottoms;
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const std::vector<TopId>& bottoms = net_.outline().bottoms[layer];
    const bool has_weights = !net_.layer_blobs()[layer].empty();
    if (!route.Enters({layer, layer + 1}) || (bottoms.empty() && !has_weights)) continue;
    KeptPass* const pass = passes_[layer].get();
    if (pass != nullptr) {
      const auto is_edited = [&](TopId top) { return EditOf(top, layer).has_value(); };
      const bool has_new_weights = has_weights && pass->learned_version != job_.learned_version;
      if (!has_new_weights && std::ranges::none_of(bottoms, is_edited)) continue;
      their_bottoms[pass].insert(bottoms.begin(), bottoms.end());
    }
    apart.push_back(layer);
  }
  for (const auto& [pass, tops] : their_bottoms) pass->Recompute(job_, net_, tops);

  KeptPasses passes = passes_;
  for (const int layer : apart) {
    KeptPass own{.layers = {layer, layer + 1},
                 .state = {.seed = job_.seed, .last_on_rank = false},
                 .weights = job_.KeepWeights()};
    if (const KeptPass* const pass = passes_[layer].get()) {
      own.state = pass->state;
      own.blobs.states = pass->blobs.states;
      for (const TopId top : net_.outline().bottoms[layer]) {
        own.blobs.tops[top] = EditOf(top, layer).value_or(pass->blobs.tops.at(top));
      }
    } else {
      own.blobs = {.tops = InputsOf(own.layers), .states = ReadRecurrentStates(job_)};
    }
    passes[layer] = std::make_shared<KeptPass>(std::move(own));
  }
  return passes;
}

TopId BlobStore::LastWritten(const std::string& name) const {
  return std::ranges::max(net_.TopsNamed(name), {}, [&](TopId top) {
    // Until a layer has run, an input holds what the program has given it.
    const int64_t idle = net_.feed().caller().Fills(top) ? 0 : -1;
    return std::pair(passes_[top.layer] ? passes_[top.layer]->order : idle, top);
  });
}

TensorsByTop BlobStore::Find(const std::set<TopId>& tops) {
  std::map<KeptPass*, std::set<TopId>> by_pass;
  for (const TopId top : tops) by_pass[passes_[top.layer].get()].insert(top);
  CallerFeed& caller = net_.feed().caller();
  TensorsByTop found;
  for (const auto& [pass, its_tops] : by_pass) {
    if (pass != nullptr) pass->Recompute(job_, net_, its_tops);
    for (const TopId top : its_tops) {
      if (pass != nullptr) {
        found[top] = pass->blobs.tops.at(top);
      } else if (caller.Fills(top)) {
        found[top] = caller.ValuesOf(net_.outline().top(top).name);
      } else {
        found[top] = Tensor::Of(ShapeOf(top));
      }
    }
  }
  return found;
}

std::optional<Tensor> BlobStore::EditOf(TopId top, int taker) {
  const KeptPass& pass = *passes_[taker];
  const std::string& name = net_.outline().top(top).name;
  const TopId last = LastWritten(name);
  // A ReLU in place finds its mask in the blob, and so in whatever was written over its top.
  const caffe::LayerParameter& layer = net_.definition().net.layer(taker);
  const bool is_own_top = layer.type() == "ReLU" && layer.top(0) == name;
  Tensor edit;
  if (written_.contains(name) && (last <= top || is_own_top)) {
    edit = written_.at(name);
  } else if (last <= top && passes_[last.layer] && passes_[last.layer]->order > pass.order) {
    edit = Find({last}).at(last);
  } else {
    return std::nullopt;
  }
  const auto taken = pass.blobs.tops.find(top);
  const bool is_known = taken != pass.blobs.tops.end();
  const Shape& shape = is_known ? taken->second.spec.shape : pass.ShapeOf(top);
  if (edit.spec.shape != shape || (is_known && taken->second.Equals(edit))) return std::nullopt;
  return edit;
}

}  // namespace doppio
