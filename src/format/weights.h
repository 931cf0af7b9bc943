#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/stored_blob.h"

namespace caffe {
class NetParameter;
}

namespace doppio {

struct LayerWeights {
  std::string name;
  // An entry is absent where an HDF5 file leaves a shared parameter to the layer that owns it.
  // The file does not count such entries, so those after the last present one are left out.
  std::vector<std::optional<StoredBlob>> blobs;
};

// Reads a .caffemodel, binaryproto or HDF5 by its content. HDF5 gives the layers in no set order,
// and may leave out those without blobs. Throws Error.
std::vector<LayerWeights> ReadWeights(const std::string& path);

// Writes HDF5 if `path` ends in ".h5", else binaryproto, which needs every blob to be present.
// `layers` has one entry for each of net.layer(). The file is whole or absent. Throws Error.
void WriteWeights(const std::string& path, const caffe::NetParameter& net,
                  const std::vector<LayerWeights>& layers);

}  // namespace doppio
