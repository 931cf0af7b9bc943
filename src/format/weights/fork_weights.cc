#include "format/weights/fork_weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "format/prototxt/fork_batch_norm.h"

namespace doppio {
namespace {

using Blobs = std::vector<std::optional<StoredBlob>>;

enum Blob { kMean, kVariance, kWeight, kGain, kOffset, kBlobCount };

bool AllAre(const StoredBlob& blob, float value) {
  return std::ranges::all_of(blob.data, [&](float each) { return each == value; });
}

// Rearranges the blobs of a BatchNorm that has a gain into the order of enum Blob, each with one
// axis. Returns false, and changes nothing, for other blobs.
bool ArrangeGainBlobs(Blobs& blobs) {
  const auto is_present = [](const auto& blob) { return blob.has_value(); };
  if (blobs.size() < kOffset || blobs.size() > kBlobCount ||
      !std::ranges::all_of(blobs, is_present)) {
    return false;
  }
  if (blobs.size() == kOffset) {  // Intel's BatchNorm, merged with a Scale that has no bias.
    blobs.emplace_back(StoredBlob{.data = std::vector<float>(blobs[kGain]->data.size())});
  }
  if (blobs[kWeight]->data.size() > 1 && blobs.back()->data.size() == 1) {
    // NVIDIA Caffe up to 0.15 has the gain and the offset first.
    std::rotate(blobs.begin(), blobs.begin() + 2, blobs.end());
  }
  for (std::optional<StoredBlob>& blob : blobs) {
    blob->shape = Shape{std::ssize(blob->data)};
    blob->legacy_shape = false;
  }
  // NVIDIA's statistics are averages, and it never reads their weight.
  if (AllAre(*blobs[kWeight], 0) && !AllAre(*blobs[kVariance], 0)) {
    std::ranges::fill(blobs[kWeight]->data, 1.0F);
  }
  return true;
}

}  // namespace

GainPlaces FindGainPlaces(const caffe::NetParameter& net) {
  GainPlaces places;
  for (const caffe::LayerParameter& layer : net.layer()) {
    if (layer.type() != "BatchNorm") continue;
    const caffe::BatchNormParameter& p = layer.batch_norm_param();
    places[layer.name()] = {.in_layer = OwnsGain(p),
                            .is_intels = p.has_use_weight_bias() && p.use_weight_bias(),
                            .has_offset = p.bias_term()};
  }
  for (const auto& [norm, scale] : FindScales(net)) {
    GainPlace& place = places[net.layer(norm).name()];
    if (place.in_layer) continue;
    place.scale_layer = net.layer(scale).name();
    place.has_offset = net.layer(scale).scale_param().bias_term();
  }
  return places;
}

void PlaceGains(const GainPlaces& places, const std::string& path,
                std::vector<LayerWeights>& layers) {
  std::map<std::string, size_t> stored;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!layers[i].blobs.empty()) stored[layers[i].name] = i;
  }
  for (const auto& [name, place] : places) {
    if (!stored.contains(name)) continue;
    Blobs& blobs = layers[stored[name]].blobs;
    if (place.is_intels && blobs.size() == kGain && blobs[kMean]) {
      blobs.emplace_back(StoredBlob{.data = std::vector<float>(blobs[kMean]->data.size(), 1)});
    }
    if (!ArrangeGainBlobs(blobs)) continue;
    const bool has_offset = !AllAre(*blobs[kOffset], 0);
    if (!has_offset && !place.has_offset) blobs.pop_back();
    if (place.in_layer) continue;

    Blobs affine(std::make_move_iterator(blobs.begin() + kGain),
                 std::make_move_iterator(blobs.end()));
    blobs.resize(kGain);
    if (place.scale_layer && !stored.contains(*place.scale_layer)) {
      layers.push_back({*place.scale_layer, std::move(affine)});
    } else if (has_offset || !AllAre(*affine[0], 1)) {
      throw Error(
          path,
          fmt::format("layer \"{}\": this file gives it a gain and an offset, as Intel's and "
                      "NVIDIA's Caffe do, but the net has no place for them",
                      name),
          "add scale_bias: true to its batch_norm_param");
    }
  }
}

}  // namespace doppio
