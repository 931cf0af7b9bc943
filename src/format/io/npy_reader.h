#pragma once

#include <string_view>

#include "format/io/input_file.h"
#include "format/io/stored_blob.h"

namespace doppio {

bool IsNpy(std::string_view content);

// Returns the array that numpy.save has written to `file`. It may hold little-endian float32 or
// float64, or uint8. Throws Error. Requires: IsNpy(file.content).
StoredBlob ParseNpy(const InputFile& file);

}  // namespace doppio
