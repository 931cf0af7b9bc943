#pragma once

#include <string>

#include "format/io/stored_blob.h"

namespace doppio::test {

// Reads through HDF5's own file driver, as other programs do. Fails the test if it cannot.
StoredBlob ReadHdf5Dataset(const std::string& path, const char* name);

}  // namespace doppio::test
