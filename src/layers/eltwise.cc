#include "graph/ops/elementwise.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

using caffe::EltwiseParameter;

Op ChooseOp(const EltwiseParameter& p, const LayerBuilder& b, int bottoms) {
  if (p.operation() != EltwiseParameter::SUM) {
    if (p.coeff_size() > 0) {
      throw b.ErrorAt("coeff", "coeff is only for operation SUM", "remove it");
    }
    return p.operation() == EltwiseParameter::PROD ? Op(ops::Product{}) : Op(ops::Max{});
  }
  if (p.coeff_size() == 0) return ops::Sum{std::vector<float>(bottoms, 1)};
  if (p.coeff_size() != bottoms) {
    throw b.ErrorAt("coeff",
                    fmt::format("it has {} coeff(s) for {} bottoms", p.coeff_size(), bottoms),
                    "give one for each bottom, or none");
  }
  return ops::Sum{{p.coeff().begin(), p.coeff().end()}};
}

// Eltwise: the weighted sum, the product or the maximum of its bottoms.
void BuildEltwise(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const EltwiseParameter& p = layer.eltwise_param();
  b.ExpectBlobs({2, LayerBuilder::kAny}, 1);
  if (!p.stable_prod_grad()) b.Notice("stable_prod_grad", "the stable gradient is always used");
  const Op op = ChooseOp(p, b, layer.bottom_size());
  for (int i = 1; i < layer.bottom_size(); ++i) {
    if (b.shape(b.bottom(i)) != b.shape(b.bottom(0))) {
      throw b.BadBottom(i, fmt::format("but {}; they must be alike", b.DescribeBottom(0)));
    }
  }
  b.SetTop(0, b.Emit(op, b.bottoms()));
}
DOPPIO_REGISTER_LAYER_AS(Eltwise, kCombines, "eltwise_param");

}  // namespace
}  // namespace doppio
