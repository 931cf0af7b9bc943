#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/weights.h"

namespace doppio {

// Where a net keeps the gain and the offset that go with one of its BatchNorm layers.
struct GainPlace {
  bool in_layer = false;
  std::optional<std::string> scale_layer;
  bool scale_has_bias = false;
};
using GainPlaces = std::map<std::string, GainPlace>;  // By the BatchNorm's name.

GainPlaces FindGainPlaces(const caffe::NetParameter& net);

// Intel's and NVIDIA's Caffe store a gain and an offset among BatchNorm's blobs. This moves them to
// their places. `path` is the file that `layers` came from. Throws Error if there is no place.
void PlaceGains(const GainPlaces& places, const std::string& path,
                std::vector<LayerWeights>& layers);

}  // namespace doppio
