#pragma once

#include <string>

#include "graph/filler.h"
#include "layers/layer_builder.h"

namespace doppio {

// The rule that `filler`, written at `field`, gives for a blob of this shape. Throws Error.
Filler MakeFiller(const LayerBuilder& b, const std::string& field,
                  const caffe::FillerParameter& filler, const Shape& shape);

// Declares the layer's next blob, to be filled by that rule.
ValueId FilledBlob(LayerBuilder& b, const std::string& field, const caffe::FillerParameter& filler,
                   const Shape& shape);

}  // namespace doppio
