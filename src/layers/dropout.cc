#include "graph/ops/elementwise.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Dropout: in training, zeroes a random share of the values and scales up the rest.
void BuildDropout(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const float ratio = layer.dropout_param().dropout_ratio();
  if (const bool valid = ratio >= 0 && ratio < 1; !valid) {
    throw b.ErrorAt("dropout_ratio", fmt::format("dropout_ratio is {}", ratio),
                    "make it at least 0 and below 1");
  }
  b.SetTop(0, b.training() && ratio > 0 ? b.Emit(ops::Dropout{ratio, b.unique_name()}, b.bottoms())
                                        : b.bottom(0));
}
DOPPIO_REGISTER_LAYER(Dropout, "dropout_param");

}  // namespace
}  // namespace doppio
