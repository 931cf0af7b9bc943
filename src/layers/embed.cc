#include "graph/ops/broadcast.h"
#include "graph/ops/selection.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

// Embed: for each index in its bottom, that row of the weights.
void BuildEmbed(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::EmbedParameter& p = layer.embed_param();
  b.ExpectBlobs(1, 1);
  const int64_t outputs = b.Positive("num_output", p.num_output());
  const int64_t rows = b.Positive("input_dim", p.input_dim());
  const LayerBlob weight_blob(b, "weight_filler", p.weight_filler());
  const LayerBlob bias_blob = LayerBlob::Bias(b, p);
  const Shape indices = b.shape(b.bottom(0));
  const ValueId weights = weight_blob.Bind(b, {rows, outputs});
  ValueId y = b.Emit(ops::Gather{}, {weights, b.bottom(0)});
  const ValueId bias = bias_blob.Bind(b, {outputs});
  if (bias != kNoValue) y = b.Emit(ops::Affine{}, {y, kNoValue, bias});
  b.SetTop(0, b.Reshape(y, indices.Append({outputs})));
}
DOPPIO_REGISTER_LAYER(Embed, "embed_param");

}  // namespace
}  // namespace doppio
