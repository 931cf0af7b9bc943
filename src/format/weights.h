#pragma once

#include <cstdint>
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

// Reads the file likewise, and returns the checksum of its seal if it has one. Throws Error.
std::optional<uint32_t> CheckWeights(const std::string& path);

// The sealed content for `path`: HDF5 if that ends in ".h5", else binaryproto, which needs every
// blob to be present. `layers` has one entry for each of net.layer(). Throws Error.
std::string EncodeWeights(const std::string& path, caffe::NetParameter net,
                          std::vector<LayerWeights> layers);

}  // namespace doppio
