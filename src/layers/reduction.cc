#include "graph/ops/activations.h"
#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Reduction: coeff times one number for all the axes from `axis` on.
void BuildReduction(const caffe::LayerParameter& layer, LayerBuilder& b) {
  using Reduction = caffe::ReductionParameter;
  const Reduction& p = layer.reduction_param();
  b.ExpectBlobs(1, 1);
  const Shape x = b.shape(b.bottom(0));
  const int axis = b.CanonicalAxis("axis", p.axis());
  std::vector<ValueId> factors = b.bottoms();
  float coefficient = p.coeff();
  if (p.operation() == Reduction::ASUM) {
    factors = {b.Emit(ops::Activation{ops::Activation::Kind::kAbs}, factors)};
  } else if (p.operation() == Reduction::SUMSQ) {
    factors.push_back(b.bottom(0));
  } else if (p.operation() == Reduction::MEAN) {
    coefficient /= static_cast<float>(x.CountFrom(axis));
  }
  const ValueId sums = b.Emit(ops::SumAround{0, axis}, factors);
  b.SetTop(0, coefficient == 1 ? sums : b.Emit(ops::Sum{{coefficient}}, {sums}));
}
DOPPIO_REGISTER_LAYER(Reduction, "reduction_param");

}  // namespace
}  // namespace doppio
