#pragma once

#include <string>
#include <vector>

#include "caffe.pb.h"
#include "format/weights/state_writer.h"
#include "format/weights/weights_writer.h"
#include "snapshot.pb.h"

// Writes a snapshot's files from values in memory, as HDF5 if the path ends in ".h5".
namespace doppio::test {

inline void SaveLayers(const std::string& path, const std::vector<LayerWeights>& layers,
                       const std::vector<std::string>& class_names = {}) {
  caffe::NetParameter net;
  for (const LayerWeights& layer : layers) net.add_layer()->set_name(layer.name);
  WeightsToWrite weights = WeightsToWrite::Of(net, layers);
  weights.class_names = class_names;
  SaveWeights(weights, path);
}

inline void SaveState(const std::string& path, const SolverState& state,
                      const proto::StateLabel& label = {}) {
  StateToWrite content{state, {}, label};
  for (const StoredBlob& blob : state.history) content.history.push_back(BlobSource::Of(blob));
  DraftFile file(path);
  WriteState(content, file);
  file.Publish();
}

}  // namespace doppio::test
