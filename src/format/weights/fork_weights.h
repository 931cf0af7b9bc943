#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/weights/weights.h"

namespace caffe {
class NetParameter;
}

namespace doppio {

// Where a net keeps the gain and the offset that go with one of its BatchNorm layers.
struct GainPlace {
  bool in_layer = false;
  bool is_intels = false;  // The gain is Intel's, so a file written under another engine lacks it.
  std::optional<std::string> scale_layer;
  bool has_offset = false;
};
using GainPlaces = std::map<std::string, GainPlace>;  // By the BatchNorm's name.

GainPlaces FindGainPlaces(const caffe::NetParameter& net);

// Intel's and NVIDIA's Caffe store a gain and an offset among BatchNorm's blobs. This moves them to
// their places. `path` is the file that `layers` came from. Throws Error if there is no place.
void PlaceGains(const GainPlaces& places, const std::string& path,
                std::vector<LayerWeights>& layers);

}  // namespace doppio
