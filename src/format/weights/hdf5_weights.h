#pragma once

#include <string>

#include "format/io/hdf5_writer.h"
#include "format/io/input_file.h"
#include "format/weights/weights_writer.h"

namespace doppio {

// These functions read and write weights in HDF5 files. All throw Error.
WeightsFile ReadHdf5Weights(InputFile& file);
void AddWeights(const WeightsToWrite& weights, Hdf5Writer& writer);
// Refuses layers that HDF5 cannot tell apart. `path` is for the message.
void RequireDistinctNames(const WeightsToWrite& weights, const std::string& path);

}  // namespace doppio
