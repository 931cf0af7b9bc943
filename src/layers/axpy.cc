#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Axpy, from SENet: a * x + y, where a has one factor for each channel of each sample.
void BuildAxpy(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(3, 1);
  const Shape a = b.shape(b.bottom(0));
  const Shape x = b.shape(b.bottom(1));
  if (a.rank() < 2 || x.rank() < 2 || a.Axes(0, 2) != x.Axes(0, 2) || a.CountFrom(2) != 1) {
    throw b.BadBottom(0,
                      fmt::format("but {}, which needs one factor for each channel of each sample",
                                  b.DescribeBottom(1)));
  }
  if (b.shape(b.bottom(2)) != x) {
    throw b.BadBottom(2, fmt::format("but {}; they must be alike", b.DescribeBottom(1)));
  }
  const ValueId scaled = b.Emit(ops::Affine{0, 2}, {b.bottom(1), b.bottom(0)});
  b.SetTop(0, b.Emit(ops::Sum{{1, 1}}, {scaled, b.bottom(2)}));
}
DOPPIO_REGISTER_LAYER(Axpy);

}  // namespace
}  // namespace doppio
