#pragma once

#include <string>
#include <vector>

#include "format/prototxt/layer_types.h"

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
  LayerFlags flags = LayerFlags::kNone;
};

// Returns true, so that it can initialise a constant.
bool RegisterLayer(LayerType type);
// Returns null if no such type is registered.
const LayerType* FindLayerType(const std::string& name);
std::vector<std::string> LayerTypeNames();

}  // namespace doppio

// DOPPIO_REGISTER_LAYER(Pooling, "pooling_param") makes BuildPooling serve type "Pooling".
#define DOPPIO_REGISTER_LAYER(type, ...) DOPPIO_REGISTER_LAYER_AS(type, kNone, __VA_ARGS__)

// DOPPIO_REGISTER_LAYER_AS(LSTM, kRecurrent, "recurrent_param") also gives the type LayerFlags.
#define DOPPIO_REGISTER_LAYER_AS(type, flags, ...)                     \
  [[maybe_unused]] const bool k##type##Registered =                    \
      ::doppio::RegisterLayer({#type, Build##type, {__VA_ARGS__}, [] { \
                                 using enum ::doppio::LayerFlags;      \
                                 return flags;                         \
                               }()})
