#pragma once

#include <vector>

#include "layers/build_net.h"

namespace doppio {

struct NetOutline {
  BuiltNet net;
  std::vector<std::vector<Graph::Blob>> tops;  // Of each layer, as it wrote them.
};

// BuildNet, for a caller that describes the net layer by layer.
NetOutline OutlineNet(const NetDefinition& definition, ParameterTable& parameters,
                      const BuildOptions& options);

}  // namespace doppio
