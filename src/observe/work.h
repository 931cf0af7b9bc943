#pragma once

#include "graph/graph.h"

// How much one run of a node has to do, whichever kernel runs it.
namespace doppio {

// Returns the node's FLOPs: a multiplication and an addition for each term of a product or of a
// direct convolution, and 0 for every other op.
double FlopsOf(const Graph& graph, const Node& node);

// Returns the bytes of the node's inputs and outputs. An operand that occurs twice counts once.
double BytesMovedBy(const Graph& graph, const Node& node);

}  // namespace doppio
