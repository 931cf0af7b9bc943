#pragma once

#include "format/prototxt/net_definition.h"

namespace doppio {

// Throws Error for a layer whose results depend on which rank computes a shard, or on how many
// ranks there are.
void RequireReproducible(const NetDefinition& definition);

}  // namespace doppio
