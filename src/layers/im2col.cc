#include "graph/ops/selection.h"
#include "layers/index_table.h"
#include "layers/sweep.h"

namespace doppio {
namespace {

// Im2col: each tap of a convolution's kernel becomes a channel of its own.
void BuildIm2col(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ConvolutionParameter& p = layer.convolution_param();
  b.ExpectBlobs(1, 1);
  const auto notice = [&](bool written, const char* field) {
    if (written) b.Notice(field, "Im2col has no filters");
  };
  notice(p.has_num_output(), "num_output");
  notice(p.has_group(), "group");
  notice(p.has_bias_term(), "bias_term");
  notice(p.has_weight_filler(), "weight_filler");
  notice(p.has_bias_filler(), "bias_filler");
  if (p.force_nd_im2col()) b.Notice("force_nd_im2col", "kernels are chosen from the shapes");

  Sweep::CheckFields(p, b);
  const Shape x = b.shape(b.bottom(0));
  const int axis = b.CanonicalAxis("axis", p.axis());
  const Sweep sweep = Sweep::OverImage(p, b, x.Axes(axis + 1, x.rank()));
  const int64_t positions = sweep.positions.Count();
  const int64_t count = sweep.kernel().Append(sweep.positions).Count();
  const ValueId table = IndexTable(b, count, sweep.image.Count(), [&](int64_t i) {
    return sweep.PlaceOf(i % positions, i / positions);
  });
  const Shape planes{x.Count(0, axis + 1), sweep.image.Count()};
  const ValueId y = b.Emit(ops::Gather{1, true}, {b.Reshape(b.bottom(0), planes), table});
  b.SetTop(
      0,
      b.Reshape(y, x.Axes(0, axis).Append({x[axis] * count / positions}).Append(sweep.positions)));
}
DOPPIO_REGISTER_LAYER(Im2col, "convolution_param");

}  // namespace
}  // namespace doppio
