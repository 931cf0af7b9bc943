#include "graph/ops/lrn.h"

#include "layers/layer_builder.h"

namespace doppio {
namespace {

// LRN: divides each value by a power of the sum of squares around it.
void BuildLRN(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::LRNParameter& p = layer.lrn_param();
  b.ExpectBlobs(1, 1);
  if (p.local_size() % 2 == 0) {
    throw b.ErrorAt("local_size", fmt::format("local_size is {}", p.local_size()), "make it odd");
  }
  const bool within = p.norm_region() == caffe::LRNParameter::WITHIN_CHANNEL;
  if (within && p.k() != 1) b.Notice("k", "as in Caffe, WITHIN_CHANNEL always uses 1");
  const auto size = static_cast<float>(p.local_size());
  const ops::Lrn op{.within_channel = within,
                    .size = p.local_size(),
                    .alpha = p.alpha() / (within ? size * size : size),
                    .beta = p.beta(),
                    .k = within ? 1 : p.k()};
  if (b.shape(b.bottom(0)).rank() != 4) throw b.BadBottom(0, "but LRN needs four axes");
  b.SetTop(0, b.Emit(op, b.bottoms()));
}
DOPPIO_REGISTER_LAYER(LRN, "lrn_param");

}  // namespace
}  // namespace doppio
