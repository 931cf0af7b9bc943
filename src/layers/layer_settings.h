#pragma once

#include <string>
#include <vector>

// The part of BuildNet that needs no shapes.
namespace doppio {

struct NetDefinition;

// Throws Error for a setting of the net itself that cannot be honoured.
void CheckNetSettings(const NetDefinition& definition);

// Runs the builder of one selected layer until it needs the shape of a bottom, so it throws only an
// Error that no shapes would avoid. It opens no file, and never calls a host layer's builder.
// Returns the notices of settings without effect. Requires: the layer's type is registered.
std::vector<std::string> CheckLayerSettings(const NetDefinition& definition, int index);

}  // namespace doppio
