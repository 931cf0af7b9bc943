#include "format/onnx/net_draft.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <map>
#include <ranges>

namespace doppio::importer {
namespace {

class UniqueNames {
 public:
  std::string Take(const std::string& wish) {
    const std::string plain = PlainName(wish);
    std::string name = plain;
    while (!uses_.emplace(name, 1).second) name = fmt::format("{}_{}", plain, ++uses_[plain]);
    return name;
  }

 private:
  std::map<std::string, int> uses_;
};

bool IsOneOf(const DraftLayer& layer, std::initializer_list<const char*> types) {
  return std::ranges::count(types, layer.settings.type()) > 0;
}

// Gives `layer` the Bias layer's blob as its own bias, if it has a place for that.
bool TakeBias(DraftLayer& layer, DraftLayer& bias) {
  caffe::LayerParameter& p = layer.settings;
  const int axis = bias.settings.bias_param().axis();
  const Shape& shape = bias.weights[0].shape;
  if (layer.weights.size() != 1 || layer.Learns() != bias.Learns()) return false;
  if (p.type() == "Scale" && p.scale_param().axis() == axis && layer.weights[0].shape == shape &&
      layer.bottoms.size() == 1) {
    p.mutable_scale_param()->set_bias_term(true);
  } else if (p.type() == "Convolution" && axis == 1 && shape.rank() == 1) {
    p.mutable_convolution_param()->clear_bias_term();
  } else if (p.type() == "InnerProduct" && p.inner_product_param().axis() == axis &&
             shape.rank() == 1) {
    p.mutable_inner_product_param()->clear_bias_term();
  } else {
    return false;
  }
  if (bias.settings.param_size() > 0) *p.add_param() = bias.settings.param(0);
  layer.weights.push_back(std::move(bias.weights[0]));
  return true;
}

// Gives a normalisation without weights those of the Scale layer, if they span its axes.
bool TakeGain(DraftLayer& layer, DraftLayer& scale) {
  caffe::LayerParameter& p = layer.settings;
  if (!layer.weights.empty() || !scale.Learns() || scale.weights.size() != 2) return false;
  const int axis = scale.settings.scale_param().axis();
  const int axes = scale.weights[0].shape.rank();
  if (p.type() == "GroupNorm" && axis == 1 && axes == 1) {
    p.mutable_group_norm_param()->clear_scale_bias();
  } else if (p.type() == "LayerNorm" && p.layer_norm_param().axis() == axis &&
             p.layer_norm_param().num_axes() == axes) {
    p.mutable_layer_norm_param()->clear_scale_bias();
  } else {
    return false;
  }
  const std::string& name = scale.settings.name();
  p.set_name(name.ends_with(".mul") ? name.substr(0, name.rfind('.')) : name);
  layer.weights = std::move(scale.weights);
  return true;
}

}  // namespace

std::string PlainName(const std::string& name) {
  constexpr size_t kLongest = 200;
  std::string plain = name.substr(0, kLongest);
  for (char& c : plain) {
    const auto code = static_cast<unsigned char>(c);
    if (code > 127 || (std::isalnum(code) == 0 && c != '.' && c != '/' && c != '-')) c = '_';
  }
  plain.erase(0, plain.find_first_not_of('/'));
  return plain.empty() ? "unnamed" : plain;
}

bool DraftLayer::Learns() const {
  return !weights.empty() && (settings.param().empty() || settings.param(0).lr_mult() != 0);
}

std::vector<BlobId> NetDraft::Add(DraftLayer layer, const std::vector<Shape>& shapes) {
  const bool learnt = layer.Learns() || IsOneOf(layer, {"LayerNorm", "GroupNorm"}) ||
                      std::ranges::any_of(layer.bottoms, [&](BlobId b) { return is_learnt(b); });
  for (const Shape& shape : shapes) {
    layer.tops.push_back(static_cast<BlobId>(blobs_.size()));
    blobs_.push_back({shape, size(), learnt});
  }
  return layers_.emplace_back(std::move(layer)).tops;
}

bool NetDraft::IsNeeded(const DraftLayer& layer) const {
  return std::ranges::any_of(layer.tops, [&](BlobId top) { return blobs_[top].readers > 0; });
}

void NetDraft::MergeIntoProducer(DraftLayer& layer) {
  if (!IsNeeded(layer) || layer.bottoms.size() != 1 || blobs_[layer.bottoms[0]].readers != 1)
    return;
  const int index = blobs_[layer.bottoms[0]].layer;
  DraftLayer& before = layers_[index];
  if (!(IsOneOf(layer, {"Bias"}) && TakeBias(before, layer)) &&
      !(IsOneOf(layer, {"Scale"}) && TakeGain(before, layer))) {
    return;
  }
  before.tops = std::exchange(layer.tops, {});
  blobs_[before.tops[0]].layer = index;
}

void NetDraft::CountReadersAndMerge() {
  for (const DraftLayer& layer : std::views::reverse(layers_)) {
    if (!IsNeeded(layer)) continue;
    for (const BlobId bottom : layer.bottoms) ++blobs_[bottom].readers;
  }
  // From the end, so that a Scale has its bias by the time that it is merged itself.
  for (DraftLayer& layer : std::views::reverse(layers_)) MergeIntoProducer(layer);
}

// In BVLC Caffe, that is safe only after a layer whose gradient does not read its top.
bool NetDraft::WorksInPlace(const DraftLayer& layer) const {
  if (!IsOneOf(layer, {"BatchNorm", "Scale", "ReLU"}) || layer.bottoms.size() != 1 ||
      blobs_[layer.bottoms[0]].readers != 1) {
    return false;
  }
  const DraftLayer& before = producer(layer.bottoms[0]);
  return IsOneOf(before, {"Convolution", "Deconvolution", "InnerProduct", "BatchNorm", "Scale"}) ||
         (IsOneOf(before, {"Eltwise"}) && !before.settings.eltwise_param().has_operation());
}

ImportedNet NetDraft::Finish(const std::vector<std::pair<BlobId, std::string>>& outputs) && {
  ImportedNet result;
  UniqueNames layer_names;
  UniqueNames blob_names;
  for (const auto& [blob, name] : outputs) {
    ++blobs_[blob].readers;
    result.outputs.push_back(blobs_[blob].name = blob_names.Take(name));
  }
  CountReadersAndMerge();
  // Weights load by name, so their layers choose first.
  for (const bool learns : {true, false}) {
    for (DraftLayer& layer : layers_) {
      if (!IsNeeded(layer) || layer.Learns() != learns) continue;
      layer.settings.set_name(layer_names.Take(layer.settings.name()));
    }
  }

  for (DraftLayer& layer : layers_) {
    if (!IsNeeded(layer)) continue;
    caffe::LayerParameter& p = *result.net.add_layer() = layer.settings;
    caffe::LayerParameter silence;
    for (const BlobId bottom : layer.bottoms) p.add_bottom(blobs_[bottom].name);
    for (const BlobId top : layer.tops) {
      std::string& name = blobs_[top].name;
      if (name.empty()) name = WorksInPlace(layer) ? p.bottom(0) : blob_names.Take(p.name());
      p.add_top(name);
      if (blobs_[top].readers == 0) silence.add_bottom(name);
    }
    LayerWeights& weights = result.weights.emplace_back(LayerWeights{p.name()});
    std::ranges::move(layer.weights, std::back_inserter(weights.blobs));
    if (silence.bottom().empty()) continue;
    silence.set_name(layer_names.Take(p.name() + "/unused"));
    silence.set_type("Silence");
    result.weights.push_back({silence.name()});
    *result.net.add_layer() = silence;
  }
  return result;
}

}  // namespace doppio::importer
