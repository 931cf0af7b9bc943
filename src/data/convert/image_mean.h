#pragma once

#include <vector>

#include "data/sources/record_reader.h"
#include "format/io/stored_blob.h"

namespace doppio {

// The mean of each pixel over all records, as the 1 x C x H x W blob of a mean_file. Throws Error.
StoredBlob MeanImage(RecordReader& records);

// One value per channel of a mean image, as mean_value takes them.
std::vector<double> ChannelMeans(const StoredBlob& mean_image);

}  // namespace doppio
