#include "layers/window_field.h"

namespace doppio {
namespace {

using Parameters = caffe::PoolingParameter;

Window ReadWindow(const Parameters& p, const LayerBuilder& b) {
  const auto list = [](bool present, int64_t value) {
    return std::vector<int64_t>(present ? 1 : 0, value);
  };
  const auto stride = ResolveWindowField(b,
                                         {"stride", "stride", list(p.has_stride(), p.stride()),
                                          ValueIf(p.has_stride_h(), p.stride_h()),
                                          ValueIf(p.has_stride_w(), p.stride_w()), /*fallback=*/1},
                                         2);
  const auto pad = ResolveWindowField(
      b,
      {"pad", "pad", list(p.has_pad(), p.pad()), ValueIf(p.has_pad_h(), p.pad_h()),
       ValueIf(p.has_pad_w(), p.pad_w()), /*fallback=*/0, /*least=*/0},
      2);
  if (p.global_pooling()) {
    if (p.has_kernel_size() || p.has_kernel_h() || p.has_kernel_w() ||
        stride != std::array<int64_t, 2>{1, 1} || pad != std::array<int64_t, 2>{0, 0}) {
      throw b.ErrorAt("global_pooling", "global_pooling takes no kernel size, stride or pad",
                      "remove them, or remove global_pooling");
    }
    const Shape shape = b.shape(b.bottom(0));
    return {{.size = shape[2]}, {.size = shape[3]}};
  }
  const auto size = ResolveWindowField(
      b,
      {"kernel_size", "kernel", list(p.has_kernel_size(), p.kernel_size()),
       ValueIf(p.has_kernel_h(), p.kernel_h()), ValueIf(p.has_kernel_w(), p.kernel_w())},
      2);
  if (pad[0] >= size[0] || pad[1] >= size[1]) {
    throw b.ErrorAt("pad", "a window could lie wholly in the padding",
                    "make pad smaller than the kernel");
  }
  return {{size[0], stride[0], pad[0]}, {size[1], stride[1], pad[1]}};
}

int64_t OutputSize(const Parameters& p, const LayerBuilder& b, const WindowAxis& window,
                   int64_t input, bool padded) {
  // Rounded up, a kernel that is larger than the image by less than a stride still gives a window.
  const int64_t slack = p.round_mode() == Parameters::CEIL ? window.stride - 1 : 0;
  const int64_t travel = input + 2 * window.pad - window.size + slack;
  if (travel < 0) {
    throw b.BadBottom(0, fmt::format("which is too small for a kernel of {} with pad {}",
                                     window.size, window.pad));
  }
  const int64_t last = travel / window.stride;
  return padded && last * window.stride >= input + window.pad ? last : last + 1;
}

// Pooling: the maximum or the average of each window.
void BuildPooling(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const Parameters& p = layer.pooling_param();
  b.ExpectBlobs(1, {1, 2});
  b.NoticeEngine(p);
  if (layer.top_size() == 2) {
    throw b.ErrorAt("top", "a second top, for the mask, is not supported", "remove it");
  }
  if (p.pool() == Parameters::STOCHASTIC) {
    throw b.ErrorAt("pool", "STOCHASTIC pooling is not supported", "use MAX or AVE");
  }
  const Shape x = b.shape(b.bottom(0));
  if (x.rank() != 4) throw b.BadBottom(0, "but pooling needs four axes");

  const ops::Pool op{ReadWindow(p, b), p.pool() == Parameters::MAX};
  const auto& [rows, columns] = op.window;
  const bool padded = rows.pad > 0 || columns.pad > 0;
  const Shape y{x[0], x[1], OutputSize(p, b, rows, x[2], padded),
                OutputSize(p, b, columns, x[3], padded)};
  std::vector<TensorSpec> outputs = {{y}};
  if (op.max) {
    outputs.push_back({y, rows.size * columns.size <= 256 ? DataType::kByte : DataType::kInt32});
  }
  b.SetTop(0, b.EmitMany(op, b.bottoms(), outputs)[0]);
}
DOPPIO_REGISTER_LAYER(Pooling, "pooling_param");

}  // namespace
}  // namespace doppio
