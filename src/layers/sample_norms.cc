// The layers that normalise each sample by its own values.

#include <cmath>

#include "graph/ops/activations.h"
#include "graph/ops/broadcast.h"
#include "graph/ops/elementwise.h"
#include "graph/ops/normalization.h"
#include "graph/ops/sample_norm.h"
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

// What LayerNorm and GroupNorm share: eps, and the blobs of a gain and an offset.
class SampleNormLayer {
 public:
  template <typename Block>
  SampleNormLayer(const Block& p, LayerBuilder& b) : b_(b) {
    b.ExpectBlobs(1, 1);
    if (!std::isfinite(p.eps()) || p.eps() < 0) {
      throw b.ErrorAt("eps", fmt::format("eps is {}", p.eps()), "use a small value like 1e-5");
    }
    if (!p.scale_bias()) return;
    gain_ = LayerBlob(b, 1);
    offset_ = LayerBlob(b, 0);
  }

  // Takes `axes` axes of the bottom from `axis` on as its channels, which the blobs go by.
  void Emit(const ops::SampleNorm& op, int axis, int axes) const {
    const Shape x = b_.shape(b_.bottom(0));
    const Shape channels = x.Axes(axis, axis + axes);
    const Shape images =
        x.rank() == 4 && axis == 1 && axes == 1
            ? x
            : Shape{x.Count(0, axis), channels.Count(), x.CountFrom(axis + axes), 1};
    const ValueId y = b_.Emit(op, {b_.Reshape(b_.bottom(0), images), gain_.Bind(b_, channels),
                                   offset_.Bind(b_, channels)});
    b_.SetTop(0, b_.Reshape(y, x));
  }

 private:
  LayerBuilder& b_;
  LayerBlob gain_;
  LayerBlob offset_;
};

// LayerNorm: mean 0 and variance 1 over some axes, at each position on the others.
void BuildLayerNorm(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::LayerNormParameter& p = layer.layer_norm_param();
  const SampleNormLayer norm(p, b);
  if (p.num_axes() != -1 && p.num_axes() < 1) {
    throw b.ErrorAt("num_axes", fmt::format("num_axes is {}", p.num_axes()),
                    "set it to 1 or more, or to -1 for all axes from `axis` on");
  }
  const int axis = b.CanonicalAxis("axis", p.axis());
  const int most = b.shape(b.bottom(0)).rank() - axis;
  if (p.num_axes() > most) {
    throw b.ErrorAt("num_axes",
                    fmt::format("num_axes is {}, but {}", p.num_axes(), b.DescribeBottom(0)),
                    fmt::format("set it between 1 and {}, or to -1", most));
  }
  norm.Emit({.epsilon = p.eps(), .by_pixel = true}, axis, p.num_axes() == -1 ? most : p.num_axes());
}
DOPPIO_REGISTER_LAYER_AS(LayerNorm, kHasGain, "layer_norm_param");

// GroupNorm: mean 0 and variance 1 over each group of channels of a sample.
void BuildGroupNorm(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::GroupNormParameter& p = layer.group_norm_param();
  const SampleNormLayer norm(p, b);
  const int64_t groups = b.Positive("group", p.group());
  const Shape x = b.shape(b.bottom(0));
  if (x.rank() < 2 || x[1] % groups != 0) {
    throw b.BadBottom(0, fmt::format("whose channels do not make {} equal groups", groups));
  }
  norm.Emit({.epsilon = p.eps(), .groups = groups}, /*axis=*/1, /*axes=*/1);
}
DOPPIO_REGISTER_LAYER_AS(GroupNorm, kHasGain, "group_norm_param");

}  // namespace
}  // namespace doppio
