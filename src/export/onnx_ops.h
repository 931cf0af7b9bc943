#pragma once

#include <map>
#include <span>
#include <vector>

#include "export/onnx_builder.h"
#include "graph/graph.h"

namespace doppio {

inline constexpr int64_t kOnnxOpset = 13;

// One net, built for two batch sizes. What differs between them depends on the batch.
struct GraphPair {
  const Graph& first;
  const Graph& second;
};

// Writes the nodes that `results` need as ONNX operators, and returns the results' names. It is
// given the names of the graph's inputs and the values of its parameters. Throws Error, naming the
// layer, for an op that ONNX lacks or whose settings depend on the batch.
std::vector<OnnxBuilder::Name> TranslateOps(const GraphPair& graphs,
                                            std::map<ValueId, OnnxBuilder::Name> inputs,
                                            std::map<ValueId, std::span<const float>> parameters,
                                            const std::vector<ValueId>& results, OnnxBuilder& onnx);

}  // namespace doppio
