#pragma once

#include <string>
#include <vector>

#include "format/input_file.h"
#include "format/weights.h"

namespace doppio {

// The HDF5 halves of ReadWeights and EncodeWeights. Both throw Error.
std::vector<LayerWeights> ReadHdf5Weights(InputFile& file);
std::string EncodeHdf5Weights(const std::string& path, const std::vector<LayerWeights>& layers);

}  // namespace doppio
