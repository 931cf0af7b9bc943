#pragma once

#include <memory>

#include "data/record_source.h"

namespace doppio {

// A Data layer's store of raw, encoded or float Datums: an image and a label for each.
// Throws Error.
std::unique_ptr<RecordSource> OpenDatumSource(const SourceOptions& options);

}  // namespace doppio
