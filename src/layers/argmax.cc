#include "graph/ops/movement.h"
#include "graph/ops/selection.h"
#include "layers/layer_builder.h"

namespace doppio {
namespace {

// ArgMax: the indices of the top_k largest values. With out_max_val, the values too: along `axis`
// in their place, and without an axis, over each whole sample, after them.
void BuildArgMax(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ArgMaxParameter& p = layer.argmax_param();
  b.ExpectBlobs(1, 1);
  const int64_t k = b.Positive("top_k", p.top_k());
  const Shape x = b.shape(b.bottom(0));
  if (x.rank() == 0) throw b.BadBottom(0, "which has no batch axis");
  const int axis = p.has_axis() ? b.CanonicalAxis("axis", p.axis()) : 2;
  const Shape scores = p.has_axis() ? x : Shape{x[0], 1, x.CountFrom(1)};
  if (k > scores[axis]) {
    throw b.ErrorAt("top_k", fmt::format("top_k is {} for {} values", k, scores[axis]),
                    fmt::format("set it between 1 and {}", scores[axis]));
  }
  const auto best = b.EmitMany(ops::TopK{axis, k}, {b.Reshape(b.bottom(0), scores)});
  if (p.has_axis()) {
    b.SetTop(0, best[p.out_max_val() ? 1 : 0]);
    return;
  }
  ValueId top = best[0];
  if (p.out_max_val()) top = b.Emit(ops::Concat{1, {1, 1}}, best);
  Shape y = b.shape(top);
  while (y.rank() < x.rank()) y = y.Append({1});
  b.SetTop(0, b.Reshape(top, y));
}
DOPPIO_REGISTER_LAYER(ArgMax, "argmax_param");

}  // namespace
}  // namespace doppio
