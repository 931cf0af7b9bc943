#pragma once

#include "format/net_definition.h"

namespace doppio {

// Rewrites the deprecated forms that Caffe accepts in a net file: `input` outside the layers, and
// the multipliers of BatchNorm's statistics. Throws Error.
void UpgradeNet(NetDefinition& definition);

// Throws Error if the net has `layers` blocks, or their type names in a `layer` block.
void RefuseOldLayers(const NetDefinition& definition);

}  // namespace doppio
