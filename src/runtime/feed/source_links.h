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
// - a loss, an Accuracy or an Eltwise compares what the net learns from one with the other;
// - they are joined as channels of one input, and no target is computed from both;
// - or they are two streams that a Concat or a ContrastiveLoss joins, and one gives the label.
// Other inputs that pass through weights, or that are joined into a longer batch, are independent.
std::set<SourceLink> FindSourceLinks(const Graph& graph, const std::vector<int>& source_of);

}  // namespace doppio
