#pragma once

#include <vector>

#include "graph/graph.h"

namespace doppio {

// Whether a gradient flows from the node's outputs to its input `index`.
bool PassesGradient(const Node& node, size_t index);

// Appends the nodes that compute the gradients of `node`'s inputs, and returns those gradients.
// `output_gradients` has an entry for each output, `wanted` and the result one for each input.
// kNoValue stands for zero. A gradient has the shape and layout of its value.
std::vector<ValueId> EmitGradients(Graph& graph, const Node& node,
                                   const std::vector<ValueId>& output_gradients,
                                   const std::vector<bool>& wanted);

}  // namespace doppio
