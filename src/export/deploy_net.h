#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "export/preprocessing.h"
#include "format/prototxt/net_definition.h"
#include "format/weights/weights.h"
#include "layers/build_net.h"

namespace doppio {

struct DeployOptions {
  std::vector<std::string> outputs;  // By default, what the net is trained to give.
  std::map<std::string, Shape>
      input_shapes;  // By top; of an image layer, that of its stored images.
  std::optional<bool> rgb;
};

// What a trained net needs to run on new data: Input layers stand for its data layers, and a
// Softmax or a Sigmoid for its loss. All that serves only training is gone.
struct DeployNet {
  // `test` is the TEST net of `file`. `open_source` is asked only for shapes that nothing else
  // tells. Throws Error.
  static DeployNet Of(const NetDefinition& test, const caffe::NetParameter& file,
                      const DeployOptions& options,
                      const std::function<RecordLayout(const DataSource&)>& open_source);

  NetDefinition definition;
  std::vector<LayerWeights> weights;  // One for each layer, once the caller has loaded them.
  std::vector<std::string> outputs;   // The main one last.
  std::vector<Preprocessing> images;  // Of the inputs that were images; the net does none of it.

  // Puts their means and scales into layers. Requires: it has its weights.
  void AddArithmetic();
  // `wanted`, or a name like it that no layer and no blob has.
  std::string FreeName(const std::string& wanted) const;
  // Keeps the layers that are marked.
  void KeepLayers(const std::vector<bool>& kept);
};

}  // namespace doppio
