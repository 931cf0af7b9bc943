// Scale and Bias, whose operand is a blob of their own or a second bottom.

#include "graph/ops/broadcast.h"
#include "layers/fillers.h"

namespace doppio {
namespace {

struct Broadcast {
  ops::Affine op;
  Shape operand;
};

constexpr const char* kOperandIsBottom = "the second bottom is the operand";

// Without a filler, the operand's values begin as `start`.
template <typename Block>
LayerBlob DeclareOperand(const caffe::LayerParameter& layer, const Block& p, LayerBuilder& b,
                         float start) {
  b.ExpectBlobs({1, 2}, 1);
  if (layer.bottom_size() == 2) {
    if (p.has_filler()) b.Notice("filler", kOperandIsBottom);
    return {};
  }
  b.ExpectAxisCount(p.num_axes());
  return p.has_filler() ? LayerBlob(b, "filler", p.filler()) : LayerBlob(b, start);
}

template <typename Block>
Broadcast FindBroadcast(const caffe::LayerParameter& layer, const Block& p, LayerBuilder& b) {
  const Shape x = b.shape(b.bottom(0));
  const bool from_bottom = layer.bottom_size() == 2;
  int axes = from_bottom ? b.shape(b.bottom(1)).rank() : p.num_axes();
  if (from_bottom && p.has_num_axes() && p.num_axes() != axes)
    b.Notice("num_axes", kOperandIsBottom);
  if (axes == 0) return {{.axis = 0, .axes = 0}, {}};

  const int axis = b.CanonicalAxis("axis", p.axis());
  if (axes == -1) axes = x.rank() - axis;
  const bool fits = axes > 0 && axes <= x.rank() - axis;
  if (from_bottom && (!fits || x.Axes(axis, axis + axes) != b.shape(b.bottom(1)))) {
    throw b.BadBottom(
        1, fmt::format("but {}; it must match that from axis {} on", b.DescribeBottom(0), axis));
  }
  if (!fits) {
    throw b.ErrorAt("num_axes", fmt::format("num_axes is {}, but {}", axes, b.DescribeBottom(0)),
                    fmt::format("set it between -1 and {}", x.rank() - axis));
  }
  return {{axis, axes}, x.Axes(axis, axis + axes)};
}

// Scale: y = x * scale, plus a bias with bias_term.
void BuildScale(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ScaleParameter& p = layer.scale_param();
  const LayerBlob scale_blob = DeclareOperand(layer, p, b, /*start=*/1);
  const LayerBlob bias_blob = LayerBlob::Bias(b, p);
  const auto [op, operand] = FindBroadcast(layer, p, b);
  const ValueId scale = layer.bottom_size() == 2 ? b.bottom(1) : scale_blob.Bind(b, operand);
  b.SetTop(0, b.Emit(op, {b.bottom(0), scale, bias_blob.Bind(b, operand)}));
}
DOPPIO_REGISTER_LAYER_AS(Scale, kHasGain, "scale_param");

// Bias: y = x + bias.
void BuildBias(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::BiasParameter& p = layer.bias_param();
  const LayerBlob blob = DeclareOperand(layer, p, b, /*start=*/0);
  const auto [op, operand] = FindBroadcast(layer, p, b);
  const ValueId bias = layer.bottom_size() == 2 ? b.bottom(1) : blob.Bind(b, operand);
  b.SetTop(0, b.Emit(op, {b.bottom(0), kNoValue, bias}));
}
DOPPIO_REGISTER_LAYER(Bias, "bias_param");

}  // namespace
}  // namespace doppio
