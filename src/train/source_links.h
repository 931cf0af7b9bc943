#pragma once

#include <compare>
#include <set>
#include <vector>

#include "graph/graph.h"

namespace doppio {

// Two inputs of a graph, as indices into Graph::inputs, whose samples meet row by row.
struct SourceLink {
  int input = 0;
  int partner = 0;        // The input's target, or more of its channels.
  bool by_pixel = false;  // Whether the partner still has its pixels where they meet.

  auto operator<=>(const SourceLink&) const = default;
};

// Finds the tops of different data layers that belong together. `source_of` tells for each input of
// the graph which data layer it comes from, or is negative. They belong together if
// - a loss, an Accuracy or an Eltwise takes what the net has learnt from one and the other as it
// is;
// - or they are joined as channels of one input, and no target is computed from both.
// Inputs that only pass through weights, as in a siamese net, or that are joined into a longer
// batch, are independent.
std::set<SourceLink> FindSourceLinks(const Graph& graph, const std::vector<int>& source_of);

}  // namespace doppio
