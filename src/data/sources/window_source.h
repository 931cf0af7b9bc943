#pragma once

#include <memory>

#include "data/sources/record_source.h"

namespace doppio {

// A WindowData layer's file: for each window its finished values, and its class.
// Throws Error.
std::unique_ptr<RecordSource> OpenWindowSource(const SourceOptions& options);

}  // namespace doppio
