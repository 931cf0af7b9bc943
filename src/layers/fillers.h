#pragma once

#include <string>

#include "graph/filler.h"
#include "layers/layer_builder.h"

namespace doppio {

// The rule that `filler`, written at `field`, gives for a blob of this shape. Throws Error.
Filler MakeFiller(LayerBuilder& b, const std::string& field, const caffe::FillerParameter& filler,
                  const Shape& shape);

// Declares the layer's next blob, to be filled by `filler`.
ValueId FilledBlob(LayerBuilder& b, const std::string& field, const caffe::FillerParameter& filler,
                   const Shape& shape);

// Declares the bias of a block that has bias_term and bias_filler. Returns kNoValue if bias_term is
// off.
template <typename Block>
ValueId OptionalBias(LayerBuilder& b, const Block& block, const Shape& shape) {
  if (block.bias_term()) return FilledBlob(b, "bias_filler", block.bias_filler(), shape);
  if (block.has_bias_filler()) b.Notice("bias_filler", "the layer's bias_term is false");
  return kNoValue;
}

}  // namespace doppio
