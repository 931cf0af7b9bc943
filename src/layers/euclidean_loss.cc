#include "layers/layer_builder.h"

namespace doppio {
namespace {

// EuclideanLoss: the squared distance between its bottoms, over twice the batch size.
void BuildEuclideanLoss(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(2, {0, 1});
  const Shape shape = b.shape(b.bottom(0));
  const Shape target = b.shape(b.bottom(1));
  const auto batch_size = [](const Shape& s) { return s.rank() == 0 ? 1 : s[0]; };
  if (target.Count() != shape.Count() || batch_size(target) != batch_size(shape)) {
    throw b.BadBottom(1, fmt::format("but {}; they need the same batch size and the same number "
                                     "of values",
                                     b.DescribeBottom(0)));
  }
  const ValueId difference =
      b.Emit(ops::Sum{{1, -1}}, {b.bottom(0), b.Reshape(b.bottom(1), shape)});
  const ops::SumOfSquares op{.factor = 0.5F / static_cast<float>(batch_size(shape))};
  b.SetLoss(b.Emit(op, {difference}, Shape{}));
}
DOPPIO_REGISTER_LAYER(EuclideanLoss);

}  // namespace
}  // namespace doppio
