#pragma once

#include "format/prototxt/net_definition.h"

namespace doppio {

// Turns `layers` blocks, V0 and V1, into `layer` blocks, and fills in layer_origins, which point
// at the fields as they were written. Throws Error, also for a mixture of the two syntaxes.
void UpgradeLayers(NetDefinition& definition);

}  // namespace doppio
