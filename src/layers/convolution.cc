#include "layers/fillers.h"
#include "layers/window_field.h"

namespace doppio {
namespace {

Window ReadWindow(const caffe::ConvolutionParameter& p, const LayerBuilder& b, int spatial_axes) {
  const auto list = [](const auto& values) {
    return std::vector<int64_t>(values.begin(), values.end());
  };
  const auto resolve = [&](const WindowField& field) {
    return ResolveWindowField(b, field, spatial_axes);
  };
  const auto size =
      resolve({"kernel_size", "kernel", list(p.kernel_size()),
               ValueIf(p.has_kernel_h(), p.kernel_h()), ValueIf(p.has_kernel_w(), p.kernel_w())});
  const auto stride =
      resolve({"stride", "stride", list(p.stride()), ValueIf(p.has_stride_h(), p.stride_h()),
               ValueIf(p.has_stride_w(), p.stride_w()), /*fallback=*/1});
  const auto pad = resolve({"pad", "pad", list(p.pad()), ValueIf(p.has_pad_h(), p.pad_h()),
                            ValueIf(p.has_pad_w(), p.pad_w()), /*fallback=*/0, /*least=*/0});
  const auto dilation = resolve({.name = "dilation", .values = list(p.dilation()), .fallback = 1});
  return {{size[0], stride[0], pad[0], dilation[0]}, {size[1], stride[1], pad[1], dilation[1]}};
}

int64_t OutputSize(const LayerBuilder& b, const WindowAxis& window, int64_t input) {
  const int64_t span = window.dilation * (window.size - 1) + 1;
  if (span > input + 2 * window.pad) {
    throw b.BadBottom(0, fmt::format("which is too small for a kernel that spans {} with pad {}",
                                     span, window.pad));
  }
  return (input + 2 * window.pad - span) / window.stride + 1;
}

void CheckChannels(const caffe::ConvolutionParameter& p, const LayerBuilder& b, int64_t channels) {
  if (p.num_output() == 0) {
    throw b.ErrorAt("num_output", "num_output is missing or 0", "set it, e.g. num_output: 32");
  }
  if (p.group() == 0 || channels % p.group() != 0 || p.num_output() % p.group() != 0) {
    throw b.ErrorAt("group",
                    fmt::format("group {} does not divide both its {} input channels and "
                                "num_output {}",
                                p.group(), channels, p.num_output()),
                    "choose a group that divides both");
  }
}

// Convolution over one or two spatial axes. The axes before `axis` are the batch, and every pair
// of bottom and top shares the filters.
void BuildConvolution(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::ConvolutionParameter& p = layer.convolution_param();
  b.ExpectBlobs({1, LayerBuilder::kAny}, std::max(layer.bottom_size(), 1));
  b.NoticeEngine(p);
  if (p.force_nd_im2col()) b.Notice("force_nd_im2col", "kernels are chosen from the shapes");
  const Shape shape = b.shape(b.bottom(0));
  const int axis = b.CanonicalAxis("axis", p.axis());
  const int spatial_axes = shape.rank() - axis - 1;
  if (spatial_axes != 1 && spatial_axes != 2) {
    throw b.BadBottom(0, fmt::format("which has {} spatial axes; only 1-D and 2-D convolution "
                                     "are supported",
                                     spatial_axes));
  }
  CheckChannels(p, b, shape[axis]);
  const ops::Convolution op{ReadWindow(p, b, spatial_axes), p.group()};

  // The op always has two spatial axes; a missing one has extent 1.
  const Shape images{shape.Count(0, axis), shape[axis], shape[axis + 1], shape.CountFrom(axis + 2)};
  const Shape maps{images[0], p.num_output(), OutputSize(b, op.window.rows, images[2]),
                   OutputSize(b, op.window.columns, images[3])};
  const Shape filters{maps[1], images[1] / op.groups, op.window.rows.size, op.window.columns.size};
  const ValueId weights = b.Reshape(
      FilledBlob(b, "weight_filler", p.weight_filler(), filters.Axes(0, 2 + spatial_axes)),
      filters);
  const ValueId bias =
      p.bias_term() ? FilledBlob(b, "bias_filler", p.bias_filler(), {maps[1]}) : kNoValue;

  for (int i = 0; i < layer.bottom_size(); ++i) {
    if (b.shape(b.bottom(i)) != shape) {
      throw b.BadBottom(i, fmt::format("but {}; they must be alike", b.DescribeBottom(0)));
    }
    const ValueId y = b.Emit(op, {b.Reshape(b.bottom(i), images), weights, bias}, maps);
    b.SetTop(i, b.Reshape(y, shape.Axes(0, axis).Append(maps.Axes(1, 2 + spatial_axes))));
  }
}
DOPPIO_REGISTER_LAYER(Convolution, "convolution_param");

}  // namespace
}  // namespace doppio
