#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/parameters.h"

namespace doppio {

struct NetDefinition;

// What a data layer reads.
struct DataSource {
  std::string name;  // The layer's, made unique within the net.
  LayerOrigin layer;
  std::string path;
  int64_t batch_size = 1;
  bool shuffle = false;
  int prefetch = 1;
};

struct BuildOptions {
  // Gives the channels, height and width of a source's records. It may throw Error.
  std::function<Shape(const DataSource&)> record_shape;
  std::map<std::string, Shape> input_shapes;  // Replaces those of Input layers, by top.
  std::vector<std::string> keep;              // Blobs to make results of, beside the outputs.
  int net_number = 0;                         // Within the job: nets share no recurrent state.
};

struct BuiltNet {
  Graph graph;
  // For each layer, the indices of its parameters in the table.
  std::vector<std::vector<ParameterTable::Use>> layer_blobs;
  std::vector<std::string> notices;  // Settings that have no effect.
};

// Turns the selected layers of a net into ops. A layer shares the parameters that `parameters`
// holds under its name, or adds new ones. Throws Error.
BuiltNet BuildNet(const NetDefinition& definition, ParameterTable& parameters,
                  const BuildOptions& options);

}  // namespace doppio
