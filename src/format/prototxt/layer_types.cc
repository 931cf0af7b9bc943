#include "format/prototxt/layer_types.h"

namespace doppio {

bool HasFlag(const std::string& type, LayerFlags flags) {
  LayerFlags own = KnownLayerTypes().flags(type);
  if (own == LayerFlags::kNone && type.ends_with("Loss")) own = LayerFlags::kLoss;
  return (static_cast<uint32_t>(own) & static_cast<uint32_t>(flags)) != 0;
}

LayerTypes& KnownLayerTypes() {
  static LayerTypes types;
  return types;
}

}  // namespace doppio
