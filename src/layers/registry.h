#pragma once

#include <string>
#include <vector>

namespace caffe {
class LayerParameter;
}

namespace doppio {

class LayerBuilder;

struct LayerType {
  std::string name;
  void (*build)(const caffe::LayerParameter&, LayerBuilder&) = nullptr;
  // The fields of LayerParameter that configure it, such as "pooling_param"; its own one first.
  std::vector<std::string> blocks;
};

// Returns true, so that it can initialise a constant.
bool RegisterLayer(LayerType type);
// Null if there is none.
const LayerType* FindLayerType(const std::string& name);
std::vector<std::string> LayerTypeNames();

}  // namespace doppio

// DOPPIO_REGISTER_LAYER(Pooling, "pooling_param") makes BuildPooling serve type "Pooling".
#define DOPPIO_REGISTER_LAYER(type, ...)            \
  [[maybe_unused]] const bool k##type##Registered = \
      ::doppio::RegisterLayer({#type, Build##type, {__VA_ARGS__}})
