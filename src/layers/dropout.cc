// The layers that zero a random share of their bottom in training, and scale up the rest.

#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/sources.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Returns nothing if the layer drops nothing in this phase.
std::optional<ops::Dropout> ReadDropout(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const float ratio = layer.dropout_param().dropout_ratio();
  if (const bool valid = ratio >= 0 && ratio < 1; !valid) {
    throw b.ErrorAt("dropout_ratio", fmt::format("dropout_ratio is {}", ratio),
                    "make it at least 0 and below 1");
  }
  if (!b.training() || ratio == 0) return std::nullopt;
  return ops::Dropout{ratio, b.unique_name()};
}

// Dropout: drops single values.
void BuildDropout(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const std::optional<ops::Dropout> op = ReadDropout(layer, b);
  b.SetTop(0, op ? b.Emit(*op, b.bottoms()) : b.bottom(0));
}
DOPPIO_REGISTER_LAYER(Dropout, "dropout_param");

// StochasticDepth: drops whole samples, at the end of a residual branch.
void BuildStochasticDepth(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const std::optional<ops::Dropout> op = ReadDropout(layer, b);
  const Shape x = b.shape(b.bottom(0));
  if (x.rank() == 0) throw b.BadBottom(0, "which has no batch axis");
  ValueId y = b.bottom(0);
  if (op) {
    const ValueId ones = b.Emit(ops::Fill{.filler = {.offset = 1}}, {}, {x[0]});
    y = b.Emit(ops::Affine{.axis = 0}, {y, b.Emit(*op, {ones})});
  }
  b.SetTop(0, y);
}
DOPPIO_REGISTER_LAYER(StochasticDepth, "dropout_param");

}  // namespace
}  // namespace doppio
