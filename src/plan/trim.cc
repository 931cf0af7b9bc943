// A pooling that rounds down may never read the last rows and columns of its input. Without them a
// convolution often needs fewer or smaller tiles: 14 pixels are two tiles of 7, and 15 three of 5.

#include <algorithm>

#include "graph/ops/convolution.h"
#include "graph/ops/pooling.h"
#include "plan/passes.h"

namespace doppio {

void TrimConvolutions(Graph& graph, const Target& target) {
  const std::vector<int> readers = CountReaders(graph);
  std::vector<bool> may_shrink(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (node.Is<ops::Convolution>()) {
      may_shrink[node.outputs[0]] = readers[node.outputs[0]] == 1 && target.CanTrim(graph, node);
    }
    const auto* pool = node.As<ops::Pool>();
    if (pool == nullptr || !may_shrink[node.inputs[0]]) continue;
    Shape& maps = graph.values[node.inputs[0]].spec.shape;
    for (const int axis : {2, 3}) {
      const WindowAxis& window = axis == 2 ? pool->window.rows : pool->window.columns;
      const int64_t read = window.ExtentFor(graph.shape(node.outputs[0])[axis]) + window.pad;
      maps = maps.With(axis, std::min(maps[axis], read));
    }
  }
}

}  // namespace doppio
