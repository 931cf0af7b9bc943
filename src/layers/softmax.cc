#include "graph/ops/scores.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Softmax: turns the scores along one axis into probabilities.
void BuildSoftmax(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const ops::Softmax op{b.CanonicalAxis("axis", layer.softmax_param().axis())};
  b.SetTop(0, b.Emit(op, b.bottoms()));
}
DOPPIO_REGISTER_LAYER(Softmax, "softmax_param");

}  // namespace
}  // namespace doppio
