#pragma once

#include "format/prototxt/net_definition.h"

namespace doppio {

// Rewrites the deprecated forms that Caffe accepts in a net file: old `layers`, `input` outside the
// layers, and the multipliers of BatchNorm's statistics. It fills in layer_origins. Throws Error.
void UpgradeNet(NetDefinition& definition);

}  // namespace doppio
