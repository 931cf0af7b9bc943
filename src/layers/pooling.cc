#include <limits>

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
        stride != std::vector<int64_t>{1, 1} || pad != std::vector<int64_t>{0, 0}) {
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

bool RoundsUp(const Parameters& p, const LayerBuilder& b) {
  const bool by_mode = p.round_mode() == Parameters::CEIL;
  if (p.has_round_mode() && p.has_ceil_mode() && by_mode != p.ceil_mode()) {
    throw b.ErrorAt("ceil_mode", "ceil_mode and round_mode disagree", "keep one of them");
  }
  return by_mode && p.ceil_mode();
}

int64_t OutputSize(const LayerBuilder& b, const WindowAxis& window, int64_t input, bool rounds_up,
                   bool padded) {
  // Rounded up, a kernel that is larger than the image by less than a stride still gives a window.
  const int64_t slack = rounds_up ? window.stride - 1 : 0;
  const int64_t travel = input + 2 * window.pad - window.size + slack;
  if (travel < 0) {
    throw b.BadBottom(0, fmt::format("which is too small for a kernel of {} with pad {}",
                                     window.size, window.pad));
  }
  const int64_t last = travel / window.stride;
  return padded && last * window.stride >= input + window.pad ? last : last + 1;
}

// What stochastic pooling gives on average: each value weighted by itself.
ValueId SelfWeightedMean(LayerBuilder& b, const Window& window, const Shape& y) {
  const ops::Pool mean{window, /*max=*/false};
  const ops::Activation reciprocal{ops::Activation::Kind::kPower, 1,
                                   std::numeric_limits<float>::min(), -1};
  const ValueId x = b.bottom(0);
  const ValueId squares = b.Emit(mean, {b.Emit(ops::Product{}, {x, x})}, y);
  return b.Emit(ops::Product{}, {squares, b.Emit(reciprocal, {b.Emit(mean, {x}, y)})});
}

// Pools the first bottom. A mask comes second.
std::vector<ValueId> Pool(LayerBuilder& b, Parameters::PoolMethod method, const Window& window,
                          bool rounds_up, bool mask, const std::string& stream) {
  const Shape x = b.shape(b.bottom(0));
  const auto& [rows, columns] = window;
  const bool padded = rows.pad > 0 || columns.pad > 0;
  const Shape y{x[0], x[1], OutputSize(b, rows, x[2], rounds_up, padded),
                OutputSize(b, columns, x[3], rounds_up, padded)};
  const int64_t area = rows.size * columns.size;
  if (area > std::numeric_limits<int32_t>::max()) {
    throw b.ErrorAt("name", fmt::format("its window has {} elements", area),
                    "make the kernel smaller");
  }
  const TensorSpec wide_winners{y, DataType::kInt32};
  if (mask) {
    const auto picked =
        b.EmitMany(ops::PickInWindow{window}, b.bottoms(), {{y}, wide_winners, {y}});
    return {picked[0], picked[2]};
  }
  if (method == Parameters::AVE) return {b.Emit(ops::Pool{window, /*max=*/false}, b.bottoms(), y)};
  if (method == Parameters::MAX) {
    const TensorSpec winners = area <= 256 ? TensorSpec{y, DataType::kByte} : wide_winners;
    return {b.EmitMany(ops::Pool{window}, b.bottoms(), {{y}, winners})[0]};
  }
  if (!b.training()) return {SelfWeightedMean(b, window, y)};
  return {b.EmitMany(ops::PickInWindow{window, true, stream}, b.bottoms(), {{y}, wide_winners})[0]};
}

void ExpectImages(const LayerBuilder& b) {
  if (b.shape(b.bottom(0)).rank() != 4) throw b.BadBottom(0, "but pooling needs four axes");
}

// Pooling: the maximum, the average or a random one of each window's values. A second top tells
// where in the image each maximum lies.
void BuildPooling(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const Parameters& p = layer.pooling_param();
  b.ExpectBlobs(1, {1, 2});
  const bool mask = layer.top_size() == 2;
  if (mask && p.pool() != Parameters::MAX) {
    throw b.ErrorAt("top", "only MAX pooling has a second top, for its mask", "remove it");
  }
  ExpectImages(b);
  const std::vector<ValueId> tops =
      Pool(b, p.pool(), ReadWindow(p, b), RoundsUp(p, b), mask, b.unique_name());
  for (int i = 0; i < layer.top_size(); ++i) b.SetTop(i, tops[i]);
}
DOPPIO_REGISTER_LAYER(Pooling, "pooling_param");

WindowAxis BinsOf(const LayerBuilder& b, int64_t extent, int64_t bins) {
  const int64_t size = CeilDiv(extent, bins);
  const int64_t pad = (size * bins - extent + 1) / 2;
  if (pad >= size) {
    throw b.BadBottom(0, fmt::format("which cannot be cut into the {} bins a side that "
                                     "pyramid_height asks for",
                                     bins));
  }
  return {size, size, pad};
}

// SPP: level l pools 2^l bins a side, and the levels are joined.
void BuildSPP(const caffe::LayerParameter& layer, LayerBuilder& b) {
  const caffe::SPPParameter& p = layer.spp_param();
  b.ExpectBlobs(1, 1);
  ExpectImages(b);
  const Shape x = b.shape(b.bottom(0));
  const int64_t height = b.Positive("pyramid_height", p.pyramid_height());
  ops::Concat join;
  std::vector<ValueId> levels;
  int64_t total = 0;
  for (int64_t level = 0; level < height; ++level) {
    const int64_t bins = int64_t{1} << level;
    const ValueId pooled = Pool(b, static_cast<Parameters::PoolMethod>(p.pool()),
                                {BinsOf(b, x[2], bins), BinsOf(b, x[3], bins)}, /*rounds_up=*/true,
                                /*mask=*/false, fmt::format("{}/{}", b.unique_name(), level))[0];
    if (height == 1) {  // As in Caffe, a lone level keeps its four axes.
      b.SetTop(0, pooled);
      return;
    }
    join.sizes.push_back(b.shape(pooled).CountFrom(1));
    levels.push_back(b.Reshape(pooled, {x[0], join.sizes.back()}));
    total += join.sizes.back();
  }
  b.SetTop(0, b.Emit(join, levels, {x[0], total}));
}
DOPPIO_REGISTER_LAYER(SPP, "spp_param");

}  // namespace
}  // namespace doppio
