#include "layers/layer_builder.h"

namespace doppio {
namespace {

// ReLU: x where it is positive, else negative_slope * x.
void BuildReLU(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  b.NoticeEngine(layer.relu_param());
  b.SetTop(0, b.Emit(ops::Relu{layer.relu_param().negative_slope()}, b.bottoms()));
}
DOPPIO_REGISTER_LAYER(ReLU, "relu_param");

}  // namespace
}  // namespace doppio
