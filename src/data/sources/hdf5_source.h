#pragma once

#include <memory>

#include "data/sources/record_source.h"

namespace doppio {

// Opens an HDF5Data layer's list of files: a record for each row, with a field for each top. Throws
// Error.
std::unique_ptr<RecordSource> OpenHdf5Source(const SourceOptions& options);

}  // namespace doppio
