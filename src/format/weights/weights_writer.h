#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/io/atomic_file.h"
#include "format/io/blob_source.h"
#include "format/weights/weights.h"

namespace caffe {
class NetParameter;
}

// A .caffemodel is written as HDF5 if its path ends in ".h5", and else as binaryproto, which needs
// every blob to be present. All functions throw Error.
namespace doppio {

struct WeightsToWrite {
  struct Layer {
    std::string name;
    std::vector<std::optional<BlobSource>> blobs;
  };

  const caffe::NetParameter& net;
  std::vector<Layer> layers;  // One for each of net.layer().
  std::vector<std::string> class_names;
  bool as_hdf5 = false;  // Chooses HDF5 whatever the path is.

  // `net` and `layers` must outlive the result.
  static WeightsToWrite Of(const caffe::NetParameter& net, const std::vector<LayerWeights>& layers);
};

// Returns the disk space and memory that writing the weights takes. It reads no values, and refuses
// what the format cannot hold.
FileNeed MeasureWeights(const WeightsToWrite& weights, const std::string& path);
// Fills an empty draft, and returns the checksum of its seal.
uint32_t WriteWeights(const WeightsToWrite& weights, DraftFile& file);
// Drafts and publishes a file.
void SaveWeights(const WeightsToWrite& weights, const std::string& path);

}  // namespace doppio
