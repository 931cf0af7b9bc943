#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/io/stored_blob.h"

namespace doppio {

struct LayerWeights {
  std::string name;
  // An entry is absent where an HDF5 file leaves a shared parameter to the layer that owns it.
  // The file does not count such entries, so those after the last present one are left out.
  std::vector<std::optional<StoredBlob>> blobs;
};

struct WeightsFile {
  // HDF5 gives the layers in no set order, and may leave out those without blobs.
  std::vector<LayerWeights> layers;
  std::vector<std::string> class_names;
  uint32_t checksum = 0;
};

// Both functions read a .caffemodel (binaryproto or HDF5), safetensors or ONNX, by its content.
// They throw Error.
WeightsFile ReadWeightsFile(const std::string& path);
std::vector<LayerWeights> ReadWeights(const std::string& path);

// Checks that the file is a whole .caffemodel, and returns the checksum of its seal if it has one.
// Throws Error.
std::optional<uint32_t> CheckWeights(const std::string& path);

}  // namespace doppio
