#pragma once

#include <memory>

#include "data/images/image.h"
#include "data/sources/record_source.h"

namespace doppio {

// Opens a Data layer's store of raw, encoded or float Datums: an image and a label for each. Throws
// Error.
std::unique_ptr<RecordSource> OpenDatumSource(const SourceOptions& options);

// How a Data layer decodes its encoded records.
ColorMode ColorModeOf(const caffe::LayerParameter& layer);

}  // namespace doppio
