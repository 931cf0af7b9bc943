#include "graph/ops/matmul.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

// InnerProduct: y = x W^T + bias, with the axes of x from `axis` on flattened into one.
void BuildInnerProduct(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::InnerProductParameter& p = layer.inner_product_param();
  b.ExpectBlobs(1, 1);
  const int64_t outputs = b.Positive("num_output", p.num_output());
  const LayerBlob weight_blob(b, "weight_filler", p.weight_filler());
  const LayerBlob bias_blob = LayerBlob::Bias(b, p);
  const Shape x = b.shape(b.bottom(0));
  const int axis = b.CanonicalAxis("axis", p.axis());
  const int64_t rows = x.Count(0, axis);
  const int64_t depth = x.CountFrom(axis);
  const ValueId weights =
      weight_blob.Bind(b, p.transpose() ? Shape{depth, outputs} : Shape{outputs, depth});
  const ValueId bias = bias_blob.Bind(b, {outputs});
  const ValueId y = b.Emit(ops::MatMul{.transpose_b = !p.transpose()},
                           {b.Reshape(b.bottom(0), {rows, depth}), weights, bias});
  b.SetTop(0, b.Reshape(y, x.Axes(0, axis).Append({outputs})));
}
DOPPIO_REGISTER_LAYER_AS(InnerProduct, kProduct, "inner_product_param");

}  // namespace
}  // namespace doppio
