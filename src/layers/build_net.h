#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/parameters.h"

namespace caffe {
class LayerParameter;
}

namespace doppio {

struct NetDefinition;

// What a data layer reads.
struct DataSource {
  std::string name;  // The layer's, made unique within the net.
  LayerOrigin layer;
  std::string path;
  int64_t batch_size = 1;
  bool shuffle = false;
  int prefetch = 4;
  const caffe::LayerParameter* settings = nullptr;  // Checked. It lives as long as the definition.
  std::vector<float> mean;  // For WindowData, whose feed subtracts it: one value per element.

  // The graph's input for a field of the records. Field i becomes top i.
  Graph::Input InputOf(int field) const {
    if (field == 0) return {Graph::Input::Kind::kRecords, name};
    return {Graph::Input::Kind::kLabels, name + "/" + std::to_string(field)};
  }
};

// One record as a feed delivers it. Images may have been resized, padded and cropped already.
struct RecordLayout {
  std::vector<TensorSpec> fields;
  bool encoded = false;  // Whether the source's first record is an image file.
};

struct BuildOptions {
  // It may throw Error.
  std::function<RecordLayout(const DataSource&)> open_source;
  // By top. They replace the shapes of Input layers. A data layer whose first top is here opens
  // nothing and acts as an Input layer; its other tops hold one value per sample unless named too.
  std::map<std::string, Shape> input_shapes;
  std::vector<std::string> keep;  // Blobs to make results of, beside the outputs.
  int net_number = 0;             // Within the job: nets share no recurrent state.
  int64_t samples = 0;            // Unless 0, only the first so many of each batch are taken.
  bool batches_in_turn = false;   // Whether ranks take the batches of one source in turn.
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
