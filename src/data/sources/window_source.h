#pragma once

#include <memory>

#include "data/sources/record_source.h"

namespace doppio {

// Opens a WindowData layer's file: each record is a window's fully transformed values and its
// class. Throws Error.
std::unique_ptr<RecordSource> OpenWindowSource(const SourceOptions& options);

}  // namespace doppio
