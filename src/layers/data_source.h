#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "layers/layer_builder.h"

// What the layers that read a store or a list have in common.
namespace doppio {

// Checks `source` and `batch_size` of the layer's own block. `kind` says what a source is.
DataSource DescribeSource(const caffe::LayerParameter& layer, const LayerBuilder& b,
                          const std::string& path, int64_t batch_size, std::string_view kind);

// If the options give the first top's shape, makes all tops Input blobs and returns true.
bool StandInForSource(const caffe::LayerParameter& layer, LayerBuilder& b);

// A batch of one field of the records.
ValueId FieldInput(LayerBuilder& b, const DataSource& source, const RecordLayout& layout,
                   int field);

}  // namespace doppio
