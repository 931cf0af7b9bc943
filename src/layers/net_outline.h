#pragma once

#include <vector>

#include "layers/build_net.h"

namespace doppio {

struct NetOutline {
  BuiltNet net;
  std::vector<std::vector<Graph::Blob>> tops;  // Of each layer, as it wrote them.
  std::vector<std::vector<TopId>> bottoms;     // Of each layer.
  std::vector<TopId> results;                  // For each of the graph's results.
  std::vector<int> input_layers;               // For each of the graph's inputs.

  const Graph::Blob& top(TopId id) const { return tops[id.layer][id.index]; }
  const Shape& shape(TopId id) const { return net.graph.shape(top(id).value); }
};

// BuildNet, for a caller that describes the net layer by layer.
NetOutline OutlineNet(const NetDefinition& definition, ParameterTable& parameters,
                      const BuildOptions& options);

}  // namespace doppio
