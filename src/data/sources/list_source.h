#pragma once

#include <memory>

#include "data/sources/record_source.h"

namespace doppio {

// Opens an ImageData layer's list of files: an image and a label for each line. Throws Error.
std::unique_ptr<RecordSource> OpenListSource(const SourceOptions& options);

}  // namespace doppio
