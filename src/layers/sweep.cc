#include "layers/sweep.h"

#include <array>

#include "graph/ops/selection.h"
#include "layers/window_field.h"

namespace doppio {
namespace {

// Returns the kernel's size, the stride, the pad and the dilation.
std::array<WindowField, 4> SweepFields(const caffe::ConvolutionParameter& p) {
  const auto list = [](const auto& values) {
    return std::vector<int64_t>(values.begin(), values.end());
  };
  return {{{"kernel_size", "kernel", list(p.kernel_size()), ValueIf(p.has_kernel_h(), p.kernel_h()),
            ValueIf(p.has_kernel_w(), p.kernel_w())},
           {"stride", "stride", list(p.stride()), ValueIf(p.has_stride_h(), p.stride_h()),
            ValueIf(p.has_stride_w(), p.stride_w()), /*fallback=*/1},
           {"pad", "pad", list(p.pad()), ValueIf(p.has_pad_h(), p.pad_h()),
            ValueIf(p.has_pad_w(), p.pad_w()), /*fallback=*/0, /*least=*/0},
           {.name = "dilation", .values = list(p.dilation()), .fallback = 1}}};
}

std::vector<WindowAxis> ReadAxes(const caffe::ConvolutionParameter& p, const LayerBuilder& b,
                                 int spatial_axes) {
  const std::array<WindowField, 4> fields = SweepFields(p);
  const auto size = ResolveWindowField(b, fields[0], spatial_axes);
  const auto stride = ResolveWindowField(b, fields[1], spatial_axes);
  const auto pad = ResolveWindowField(b, fields[2], spatial_axes);
  const auto dilation = ResolveWindowField(b, fields[3], spatial_axes);
  std::vector<WindowAxis> axes(spatial_axes);
  for (int i = 0; i < spatial_axes; ++i) axes[i] = {size[i], stride[i], pad[i], dilation[i]};
  return axes;
}

}  // namespace

void Sweep::CheckFields(const caffe::ConvolutionParameter& p, const LayerBuilder& b) {
  // Any field that gives a value for each axis tells how many there are.
  std::optional<int> axes;
  const std::array<WindowField, 4> fields = SweepFields(p);
  for (const WindowField& field : fields) {
    if (field.height || field.width) axes = 2;
    if (!axes && field.values.size() > 1) axes = static_cast<int>(field.values.size());
  }
  ReadAxes(p, b, axes.value_or(2));
}

Sweep Sweep::OverImage(const caffe::ConvolutionParameter& p, const LayerBuilder& b,
                       const Shape& spatial) {
  Sweep sweep{ReadAxes(p, b, spatial.rank()), spatial, spatial};
  for (int i = 0; i < sweep.rank(); ++i) {
    const WindowAxis& axis = sweep.axes[i];
    if (spatial[i] + 2 * axis.pad < axis.span()) {
      throw b.BadBottom(0, fmt::format("which is too small for a kernel that spans {} with pad {}",
                                       axis.span(), axis.pad));
    }
    sweep.positions = sweep.positions.With(i, axis.PositionsIn(spatial[i]));
  }
  return sweep;
}

Sweep Sweep::FromPositions(const caffe::ConvolutionParameter& p, const LayerBuilder& b,
                           const Shape& spatial) {
  Sweep sweep{ReadAxes(p, b, spatial.rank()), spatial, spatial};
  for (int i = 0; i < sweep.rank(); ++i) {
    const WindowAxis& axis = sweep.axes[i];
    const int64_t size = axis.ExtentFor(spatial[i]);
    if (size < 1) throw b.BadBottom(0, fmt::format("and pad {} leaves no output", axis.pad));
    sweep.image = sweep.image.With(i, size);
  }
  return sweep;
}

Shape Sweep::kernel() const {
  std::vector<int64_t> sizes;
  sizes.reserve(axes.size());
  for (const WindowAxis& axis : axes) sizes.push_back(axis.size);
  return Shape(sizes);
}

Sweep Sweep::Part(int begin, int end) const {
  return {{axes.begin() + begin, axes.begin() + end},
          image.Axes(begin, end),
          positions.Axes(begin, end)};
}

int64_t Sweep::PlaceOf(int64_t position, int64_t tap) const {
  int64_t place = 0;
  int64_t step = 1;
  for (int i = rank(); i-- > 0;) {
    const WindowAxis& axis = axes[i];
    const int64_t at =
        position % positions[i] * axis.stride - axis.pad + tap % axis.size * axis.dilation;
    if (at < 0 || at >= image[i]) return ops::Gather::kPadding;
    place += at * step;
    step *= image[i];
    position /= positions[i];
    tap /= axis.size;
  }
  return place;
}

}  // namespace doppio
