#include "format/prototxt/layer_types.h"

namespace doppio {

LayerTypes& KnownLayerTypes() {
  static LayerTypes types;
  return types;
}

}  // namespace doppio
