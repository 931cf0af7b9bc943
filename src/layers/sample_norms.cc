// The layers that normalise each sample by its own values.

#include "graph/ops/activations.h"
#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/normalization.h"
#include "graph/ops/selection.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

constexpr auto kPower = ops::Activation::Kind::kPower;

// MVN: (x - mean) / (deviation + eps), over each channel of a sample or over all of them.
void BuildMVN(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::MVNParameter& p = layer.mvn_param();
  b.ExpectBlobs(1, 1);
  const Shape shape = b.shape(b.bottom(0));
  const int64_t rows = shape.Count(0, std::min(p.across_channels() ? 1 : 2, shape.rank()));
  const int64_t length = shape.Count() / rows;
  const ValueId x = b.Reshape(b.bottom(0), {1, rows, length, 1});
  ValueId y = kNoValue;
  if (p.normalize_variance()) {
    // Each row is a channel of a BatchNorm whose variance is (deviation + eps)^2.
    const auto moments = b.EmitMany(ops::BatchStatistics{}, {x});
    const ValueId deviation = b.Emit(ops::Activation{kPower, 1, 0, 0.5F}, {moments[1]});
    const ValueId variance = b.Emit(ops::Activation{kPower, 1, p.eps(), 2}, {deviation});
    y = b.Emit(ops::Normalize{}, {x, moments[0], variance});
  } else {
    if (p.has_eps()) b.Notice("eps", "normalize_variance is false");
    const ValueId sums = b.Emit(ops::SumAround{}, {x});
    y = b.Emit(ops::Affine{},
               {x, kNoValue, b.Emit(ops::Sum{{-1 / static_cast<float>(length)}}, {sums})});
  }
  b.SetTop(0, b.Reshape(y, shape));
}
DOPPIO_REGISTER_LAYER(MVN, "mvn_param");

// Divides by the Euclidean norm over the axes from `axis` on.
ValueId ToUnitLength(LayerBuilder& b, ValueId x, int axis, float eps) {
  const ValueId squares = b.Emit(ops::SumAround{0, axis}, {x, x});
  const ValueId factors = b.Emit(ops::Activation{kPower, 1, eps, -0.5F}, {squares});
  return b.Emit(ops::Affine{0, axis}, {x, factors});
}

// Normalize, from SSD: each sample, or each pixel, gets unit length and then a learnt scale.
void BuildNormalize(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::NormalizeParameter& p = layer.norm_param();
  b.ExpectBlobs(1, 1);
  const LayerBlob blob =
      p.has_scale_filler() ? LayerBlob(b, "scale_filler", p.scale_filler()) : LayerBlob(b, 1);
  const Shape x = b.shape(b.bottom(0));
  if (x.rank() < 2) throw b.BadBottom(0, "which has no axis of channels");
  const ValueId scale = blob.Bind(b, p.channel_shared() ? Shape{} : Shape{x[1]});
  ValueId y = b.bottom(0);
  if (p.across_spatial()) {
    y = ToUnitLength(b, y, 1, p.eps());
  } else {
    const Shape planes{x[0], x[1], x.CountFrom(2)};
    const ops::Permute swap{{0, 2, 1}};
    const ValueId pixels = b.Emit(swap, {b.Reshape(y, planes)});
    y = b.Reshape(b.Emit(swap, {ToUnitLength(b, pixels, 2, p.eps())}), x);
  }
  b.SetTop(0, b.Emit(p.channel_shared() ? ops::Affine{0, 0} : ops::Affine{}, {y, scale}));
}
DOPPIO_REGISTER_LAYER_AS(Normalize, kHasGain, "norm_param");

}  // namespace
}  // namespace doppio
