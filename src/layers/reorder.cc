// The layers that reorder, repeat or leave out the elements of their bottom.

#include <algorithm>

#include "graph/ops/movement.h"
#include "graph/ops/selection.h"
#include "layers/index_table.h"

namespace doppio {
namespace {

// Permute: `order` names the first axes of the top; the rest follow in their own order.
void BuildPermute(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const auto& order = layer.permute_param().order();
  for (const uint32_t axis : order) {
    if (std::ranges::count(order, axis) == 1) continue;
    throw b.ErrorAt("order", fmt::format("order has axis {} twice", axis), "name each axis once");
  }
  const Shape x = b.shape(b.bottom(0));
  ops::Permute op;
  for (const int64_t axis : order) op.order.push_back(b.CanonicalAxis("order", axis));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(op.order, axis) == 0) op.order.push_back(axis);
  }
  b.SetTop(0, b.Emit(op, b.bottoms()));
}
DOPPIO_REGISTER_LAYER(Permute, "permute_param");

// ShuffleChannel: takes one channel from each group in turn.
void BuildShuffleChannel(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const int64_t groups = b.Positive("group", layer.shuffle_channel_param().group());
  const Shape x = b.shape(b.bottom(0));
  if (x.rank() < 2 || x[1] % groups != 0) {
    throw b.BadBottom(0, fmt::format("whose channels do not make {} equal groups", groups));
  }
  const ValueId order = IndexTable(
      b, x[1], x[1], [&](int64_t c) { return c % groups * (x[1] / groups) + c / groups; });
  b.SetTop(0, b.Emit(ops::Gather{.axis = 1}, {b.bottom(0), order}));
}
DOPPIO_REGISTER_LAYER(ShuffleChannel, "shuffle_channel_param");

// Tile: the bottom, `tiles` times along one axis.
void BuildTile(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const int64_t tiles = b.Positive("tiles", layer.tile_param().tiles());
  const Shape x = b.shape(b.bottom(0));
  const int axis = b.CanonicalAxis("axis", layer.tile_param().axis());
  const Shape y = x.With(axis, x[axis] * tiles);
  b.CheckSize(y);
  const Shape once{x.Count(0, axis), 1, x.CountFrom(axis)};
  const ValueId zeros = IndexTable(b, tiles, 1, [](int64_t /*tile*/) { return 0; });
  b.SetTop(0, b.Reshape(b.Emit(ops::Gather{.axis = 1}, {b.Reshape(b.bottom(0), once), zeros}), y));
}
DOPPIO_REGISTER_LAYER(Tile, "tile_param");

// BatchReindex: the samples that the second bottom numbers.
void BuildBatchReindex(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs(2, 1);
  const Shape x = b.shape(b.bottom(0));
  const Shape indices = b.shape(b.bottom(1));
  if (x.rank() == 0) throw b.BadBottom(0, "which has no batch axis");
  if (indices.rank() != 1) throw b.BadBottom(1, "but the indices need one axis");
  b.SetTop(0, b.Emit(ops::Gather{}, b.bottoms()));
}
DOPPIO_REGISTER_LAYER(BatchReindex);

// Returns entries [offset, offset + size) of an axis.
ValueId Cut(LayerBuilder& b, ValueId value, int axis, int64_t offset, int64_t size) {
  const Shape x = b.shape(value);
  if (size == x[axis]) return value;
  ops::Slice op{.axis = axis};
  for (const int64_t part : {offset, size, x[axis] - offset - size}) {
    if (part != 0) op.sizes.push_back(part);
  }
  return b.EmitMany(op, {value})[offset == 0 ? 0 : 1];
}

// Crop: from `axis` on, the first bottom is cut to the size of the second.
void BuildCrop(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::CropParameter& p = layer.crop_param();
  b.ExpectBlobs(2, 1);
  const Shape x = b.shape(b.bottom(0));
  const Shape model = b.shape(b.bottom(1));
  const int first = b.CanonicalAxis("axis", p.axis());
  if (model.rank() != x.rank()) {
    throw b.BadBottom(
        1, fmt::format("but {}; they need the same number of axes", b.DescribeBottom(0)));
  }
  if (p.offset_size() > 1 && p.offset_size() != x.rank() - first) {
    throw b.ErrorAt("offset",
                    fmt::format("it has {} offsets for {} axes", p.offset_size(), x.rank() - first),
                    "give none, one, or one for each axis from `axis` on");
  }
  ValueId y = b.bottom(0);
  for (int axis = first; axis < x.rank(); ++axis) {
    const int64_t offset =
        p.offset().empty() ? 0 : p.offset(std::min(axis - first, p.offset_size() - 1));
    if (offset + model[axis] > x[axis]) {
      throw b.BadBottom(0, fmt::format("whose axis {} is too short for offset {}, since {}", axis,
                                       offset, b.DescribeBottom(1)));
    }
    y = Cut(b, y, axis, offset, model[axis]);
  }
  b.SetTop(0, y);
}
DOPPIO_REGISTER_LAYER(Crop, "crop_param");

}  // namespace
}  // namespace doppio
