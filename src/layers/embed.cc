#include "graph/ops/broadcast.h"
#include "graph/ops/selection.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

// Embed: for each index in its bottom, that row of the weights.
void BuildEmbed(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::EmbedParameter& p = layer.embed_param();
  b.ExpectBlobs(1, 1);
  const Shape indices = b.shape(b.bottom(0));
  const int64_t outputs = b.Positive("num_output", p.num_output());
  const ValueId weights = FilledBlob(b, "weight_filler", p.weight_filler(),
                                     {b.Positive("input_dim", p.input_dim()), outputs});
  ValueId y = b.Emit(ops::Gather{}, {weights, b.bottom(0)});
  const ValueId bias = OptionalBias(b, p, {outputs});
  if (bias != kNoValue) y = b.Emit(ops::Affine{}, {y, kNoValue, bias});
  b.SetTop(0, b.Reshape(y, indices.Append({outputs})));
}
DOPPIO_REGISTER_LAYER(Embed, "embed_param");

}  // namespace
}  // namespace doppio
