// The layers that move no data.

#include "layers/layer_builder.h"

namespace doppio {
namespace {

// Split: one blob under several names.
void BuildSplit(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, {1, LayerBuilder::kAny});
  for (int i = 0; i < layer.top_size(); ++i) b.SetTop(i, b.bottom(0));
}
DOPPIO_REGISTER_LAYER(Split);

// Silence: its bottoms are no longer outputs of the net.
void BuildSilence(const caffe::LayerParameter& /*layer*/, LayerBuilder& b) {
  b.ExpectBlobs({1, LayerBuilder::kAny}, 0);
}
DOPPIO_REGISTER_LAYER_AS(Silence, kReadsNothing);

// Flatten: makes one axis of those from `axis` to `end_axis`.
void BuildFlatten(const caffe::LayerParameter& layer, LayerBuilder& b) {
  b.ExpectBlobs(1, 1);
  const caffe::FlattenParameter& p = layer.flatten_param();
  const auto require_order = [&](int first, int last) {
    if (last < first) throw b.ErrorAt("end_axis", "end_axis comes before axis", "swap them");
  };
  // If both count from the same end, their order is known without the shape.
  if ((p.axis() < 0) == (p.end_axis() < 0)) require_order(p.axis(), p.end_axis());
  const Shape x = b.shape(b.bottom(0));
  const int begin = b.CanonicalAxis("axis", p.axis());
  const int end = b.CanonicalAxis("end_axis", p.end_axis()) + 1;
  require_order(begin, end - 1);
  const Shape y = x.Axes(0, begin).Append({x.Count(begin, end)}).Append(x.Axes(end, x.rank()));
  b.SetTop(0, b.Reshape(b.bottom(0), y));
}
DOPPIO_REGISTER_LAYER(Flatten, "flatten_param");

Error MeaninglessDim(const caffe::BlobShape& shape, const LayerBuilder& b, int index) {
  const Shape written(std::vector<int64_t>(shape.dim().begin(), shape.dim().end()));
  return b.ErrorAt("shape",
                   fmt::format("dim {} of shape {} has no meaning here", index, written.ToString()),
                   "use positive dims, 0 to copy an axis that the bottom has, and one -1 at most");
}

void CheckReshape(const caffe::ReshapeParameter& p, const LayerBuilder& b) {
  int64_t least = -1;
  for (int i = 0; i < p.shape().dim_size(); ++i) {
    if (p.shape().dim(i) < least) throw MeaninglessDim(p.shape(), b, i);
    if (p.shape().dim(i) == -1) least = 0;
  }
  b.ExpectAxisCount(p.num_axes());
}

// The file's shape with each 0 copied from x, whose axis `begin` its first dim stands for, and a
// -1 worked out so that there are `count` values.
Shape ResolveDims(const caffe::BlobShape& shape, const LayerBuilder& b, int begin, int64_t count) {
  const Shape x = b.shape(b.bottom(0));
  std::vector<int64_t> dims(shape.dim().begin(), shape.dim().end());
  const std::string written = Shape(dims).ToString();
  int inferred = -1;
  for (int i = 0; i < std::ssize(dims); ++i) {
    if (dims[i] == 0 && begin + i < x.rank()) {
      dims[i] = x[begin + i];
    } else if (dims[i] == 0) {
      throw MeaninglessDim(shape, b, i);
    } else if (dims[i] == -1) {
      inferred = i;
      dims[i] = 1;
    }
  }
  if (inferred >= 0) dims[inferred] = count / Shape(dims).Count();
  if (Shape(dims).Count() != count) {
    throw b.BadBottom(
        0, fmt::format("and the {} values of the axes to replace do not fill shape {}", count,
                       written));
  }
  return Shape(dims);
}

// Reshape: replaces `num_axes` axes from `axis` on.
void BuildReshape(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ReshapeParameter& p = layer.reshape_param();
  b.ExpectBlobs(1, 1);
  CheckReshape(p, b);
  const Shape x = b.shape(b.bottom(0));
  // Here an axis is a gap between two axes, so -1 is the one after the last.
  const int begin = p.axis() >= 0 ? p.axis() : x.rank() + p.axis() + 1;
  if (begin < 0 || begin > x.rank() || p.num_axes() > x.rank() - begin) {
    throw b.BadBottom(0, fmt::format("which lacks the axes that axis {} and num_axes {} name",
                                     p.axis(), p.num_axes()));
  }
  const int end = p.num_axes() == -1 ? x.rank() : begin + p.num_axes();
  const Shape middle = ResolveDims(p.shape(), b, begin, x.Count(begin, end));
  b.SetTop(0,
           b.Reshape(b.bottom(0), x.Axes(0, begin).Append(middle).Append(x.Axes(end, x.rank()))));
}
DOPPIO_REGISTER_LAYER(Reshape, "reshape_param");

}  // namespace
}  // namespace doppio
