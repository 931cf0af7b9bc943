// Pooling, padding and resizing.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/utf8.h"
#include "format/onnx/operators.h"

namespace doppio::importer {
namespace {

constexpr int64_t kLargestWindow = int64_t{1} << 20;
constexpr float kLowest = std::numeric_limits<float>::lowest();

// A factor for each row, and one for each column.
using AxisFactors = std::array<std::vector<double>, 2>;

bool AllAre(const Ints& values, int64_t value) {
  return std::ranges::count(values, value) == std::ssize(values);
}

void RequireRange(const Translator& t, const Ints& values, size_t count, int64_t least,
                  const char* name) {
  const auto fits = [&](int64_t value) { return value >= least && value <= kLargestWindow; };
  if (values.size() == count && std::ranges::all_of(values, fits)) return;
  throw t.Invalid(
      fmt::format("{} needs {} values from {} to {}", name, count, least, kLargestWindow));
}

Shape ImageShape(const Translator& t, BlobId blob) {
  if (t.shape(blob).rank() != 4) throw t.Unsupported("it works on other than two spatial axes");
  return t.shape(blob);
}

std::string WindowField(const char* name, const char* stem, const Ints& values, int64_t usual) {
  if (AllAre(values, usual)) return "";
  if (AllAre(values, values[0])) return fmt::format(" {}: {}", name, values[0]);
  if (values.size() == 2) return fmt::format(" {0}_h: {1} {0}_w: {2}", stem, values[0], values[1]);
  return fmt::format(" {}: [{}]", name, fmt::join(values, ", "));
}

// Multiplies each pixel by the factors of its row and its column.
BlobId ScalePixels(Translator& t, BlobId x, const AxisFactors& factors) {
  const auto is_neutral = [](const auto& all) {
    return std::ranges::count(all, 1.0) == std::ssize(all);
  };
  if (std::ranges::all_of(factors, is_neutral)) return x;
  StoredBlob table{t.Afford(t.shape(x).Axes(2, 4))};
  for (const double row : factors[0]) {
    for (const double column : factors[1]) table.data.push_back(static_cast<float>(row * column));
  }
  return t.Emit(
      {"Scale", {x}, "scale_param { axis: 2 num_axes: 2 }", "edges", {table}, /*frozen=*/true});
}

// Applies one fixed filter, the product of `taps` for rows and for columns, to each channel.
BlobId FilterChannels(Translator& t, const char* type, BlobId x, const AxisFactors& taps,
                      const std::string& fields, const std::string& part, const Shape& top) {
  StoredBlob filters{t.Afford({top[1], 1, std::ssize(taps[0]), std::ssize(taps[1])})};
  for (int64_t channel = 0; channel < top[1]; ++channel) {
    for (const double row : taps[0]) {
      for (const double column : taps[1]) filters.data.push_back(static_cast<float>(row * column));
    }
  }
  const std::string settings = fmt::format(
      "convolution_param {{ num_output: {0} group: {0} bias_term: false {1} weight_filler {{ {2} "
      "}} }}",
      top[1], fields, taps[0][0] == 1 ? "value: 1" : "type: 'bilinear'");
  return t.Emit({type, {x}, settings, part, {filters}, /*frozen=*/true}, top);
}

Shape PaddedShape(const Shape& x, const Ints& before, const Ints& after) {
  return {x[0], x[1], x[2] + before[0] + after[0], x[3] + before[1] + after[1]};
}

BlobId EmitPad(Translator& t, BlobId x, const Ints& before, const Ints& after,
               const std::string& fields) {
  const std::string settings =
      fmt::format("pad_param {{ top: {} bottom: {} left: {} right: {} {} }}", before[0], after[0],
                  before[1], after[1], fields);
  return t.Emit({"Pad", {x}, settings, t.op() == "Pad" ? "" : "pad"},
                PaddedShape(ImageShape(t, x), before, after));
}

// How a pooling runs along one axis.
struct PoolAxis {
  // Returns the number of windows that Caffe makes with that pad.
  int64_t CaffeCount(int64_t pad, bool rounds_up) const {
    const int64_t travel = extent + 2 * pad - kernel + (rounds_up ? stride - 1 : 0);
    if (travel < 0) return 0;
    const int64_t last = travel / stride;
    return pad > 0 && last * stride >= extent + pad ? last : last + 1;
  }
  // Returns how much of the model's window `index` lies in the image with those pads.
  double Covered(int64_t index, int64_t pad_before, int64_t pad_after) const {
    const int64_t start = index * stride - before;
    return static_cast<double>(std::min(start + kernel, extent + pad_after) -
                               std::max(start, -pad_before));
  }

  int64_t extent;
  int64_t kernel;
  int64_t stride;
  int64_t before;
  int64_t after;
  int64_t count = 0;  // Of the model's windows.
};

std::array<PoolAxis, 2> PoolAxesOf(Translator& t, const Shape& x, const Windows& w) {
  const bool rounds_up = t.Int("ceil_mode", 0) != 0;
  std::array<PoolAxis, 2> axes{};
  for (int i = 0; i < 2; ++i) {
    PoolAxis& a = axes[i] = {x[i + 2], w.kernel[i], w.stride[i], w.before[i], w.after[i]};
    const int64_t travel =
        a.extent + a.before + a.after - a.kernel + (rounds_up ? a.stride - 1 : 0);
    if (travel < 0)
      throw t.Invalid(fmt::format("its input of {} is smaller than its window", x.ToString()));
    if (std::max(a.before, a.after) >= a.kernel)
      throw t.Invalid("a window lies wholly in the padding");
    a.count = travel / a.stride + 1;
    if ((a.count - 1) * a.stride >= a.extent + a.before) --a.count;
    t.Afford({a.count});
  }
  return axes;
}

// Pools with Caffe's even padding and its rounding up, and corrects the result to the model's.
BlobId PoolAndCrop(Translator& t, BlobId x, const Windows& w, std::array<PoolAxis, 2> axes) {
  const bool is_max = t.op() == "MaxPool";
  const bool counts_pad = t.Int("count_include_pad", 0) != 0;
  const Shape input = t.shape(x);
  // A pad that is longer by whole strides gives the same windows, and more before and after them.
  Ints pad = w.before;
  Ints skipped(2);
  bool is_reachable = true;
  for (int i = 0; i < 2; ++i) {
    while (pad[i] < w.kernel[i] && axes[i].CaffeCount(pad[i], true) < skipped[i] + axes[i].count) {
      pad[i] += w.stride[i];
      ++skipped[i];
    }
    is_reachable = is_reachable && pad[i] < w.kernel[i];
  }
  if (!is_reachable) {
    x = is_max ? EmitPad(t, x, w.before, w.after, fmt::format("value: {}", kLowest))
               : PadWithZeros(t, x, w.before, w.after);
    pad = skipped = {0, 0};
  }
  Shape top = input;
  AxisFactors factors;
  for (int i = 0; i < 2; ++i) {
    const PoolAxis& a = axes[i];
    PoolAxis ours = a;
    ours.extent = t.shape(x)[i + 2];
    int64_t count = ours.CaffeCount(pad[i], true);
    // Caffe drops a last window beyond the image if either axis is padded.
    if (!AllAre(pad, 0) && (count - 1) * a.stride >= ours.extent + pad[i]) --count;
    top = top.With(i + 2, count);
    for (int64_t index = 0; index < a.count && !is_max; ++index) {
      const double wanted =
          counts_pad ? a.Covered(index, a.before, a.after) : a.Covered(index, 0, 0);
      const double used =
          is_reachable ? a.Covered(index, pad[i], pad[i]) : a.Covered(index, a.before, a.after);
      factors[i].push_back(used / wanted);
    }
  }
  const std::string settings =
      fmt::format("pooling_param {{ pool: {}{} }}", is_max ? "MAX" : "AVE", w.Fields(pad));
  const Shape result{input[0], input[1], axes[0].count, axes[1].count};
  return ScalePixels(t, CropTo(t, t.Emit({"Pooling", {x}, settings}, top), result, skipped),
                     factors);
}

// Returns the place in the input that pixel `index` of a resized axis is taken from.
double SourceOf(const Translator& t, const std::string& mode, int64_t index, int64_t from,
                int64_t to, double scale) {
  const auto place = static_cast<double>(index);
  if (mode == "asymmetric") return place / scale;
  if (mode == "half_pixel") return (place + 0.5) / scale - 0.5;
  if (mode == "pytorch_half_pixel") return to > 1 ? (place + 0.5) / scale - 0.5 : 0;
  if (mode != "align_corners") {
    throw t.Unsupported(fmt::format("its coordinates are \"{}\"", Printable(mode)));
  }
  return to > 1 ? place * static_cast<double>(from - 1) / static_cast<double>(to - 1) : 0;
}

// Refuses a nearest resize that takes other pixels than floor(index / scale), as PyTorch's does.
void RequireUsualNearest(Translator& t, const std::string& mode, int64_t from, int64_t to,
                         double scale) {
  const std::string rounding =
      t.Text("nearest_mode", t.opset() < 11 ? "floor" : "round_prefer_floor");
  t.Afford({to});
  const auto last = static_cast<double>(from - 1);
  for (int64_t index = 0; index < to; ++index) {
    const double source = SourceOf(t, mode, index, from, to, scale);
    const double taken = rounding == "floor"               ? std::floor(source)
                         : rounding == "ceil"              ? std::ceil(source)
                         : rounding == "round_prefer_ceil" ? std::floor(source + 0.5)
                                                           : std::ceil(source - 0.5);
    if (std::clamp(taken, 0.0, last) !=
        std::min(std::floor(static_cast<double>(index) / scale), last)) {
      throw t.Unsupported("it picks other nearest pixels than PyTorch's mode \"nearest\"");
    }
  }
}

// Enlarges by a whole factor with a Deconvolution.
BlobId EnlargeByFilter(Translator& t, BlobId x, int64_t factor, bool is_linear, const Shape& top) {
  const int64_t size = is_linear ? 2 * factor - factor % 2 : factor;
  const int64_t pad = (size - factor) / 2;
  std::vector<double> taps(size, 1);
  for (int64_t i = 0; i < size && is_linear; ++i) {
    taps[i] -= std::abs(static_cast<double>(2 * i - size + 1)) / static_cast<double>(2 * factor);
  }
  const std::string fields = Windows{{size, size}, {factor, factor}}.Fields({pad, pad});
  x = FilterChannels(t, "Deconvolution", x, {taps, taps}, fields, "", top);
  // At the edges one of the two neighbours is missing, and the other must count in full.
  AxisFactors factors;
  for (int i = 0; i < 2; ++i) {
    factors[i].assign(t.Afford({top[i + 2]}).Count(), 1);
    for (int64_t index = 0; index < pad; ++index) {
      factors[i][index] = factors[i][top[i + 2] - 1 - index] = 1 / taps[index + pad];
    }
  }
  return ScalePixels(t, x, factors);
}

// Returns the result's shape, and sets the factors that place its pixels.
Shape ResizedShape(Translator& t, const Shape& x, std::array<double, 2>& scales) {
  const bool by_size = t.Has(3);
  Constant asked = t.ConstantAt(by_size ? 3 : t.opset() < 11 ? 1 : 2);
  if (asked.values.size() != 4) throw t.Invalid("it needs four scales or four sizes");
  for (int axis = 0; axis < 4; ++axis) {
    const auto extent = static_cast<double>(x[axis]);
    if (axis >= 2) scales[axis - 2] = by_size ? asked.values[axis] / extent : asked.values[axis];
    if (!by_size) asked.values[axis] = static_cast<float>(asked.values[axis] * extent);
  }
  const Shape top(asked.Integers());
  if (!IsValidShape(top) || top.Count() == 0)
    throw t.Invalid("its scales or sizes are out of range");
  if (top.Axes(0, 2) != x.Axes(0, 2)) throw t.Unsupported("it resizes the batch or the channels");
  return top;
}

}  // namespace

Windows Windows::Of(Translator& t, const Shape& input, const Ints& kernel) {
  const size_t axes = input.rank() - 2;
  Windows w{kernel, t.List("strides", Ints(axes, 1)), t.List("dilations", Ints(axes, 1))};
  const Ints pads = t.List("pads", Ints(2 * axes));
  RequireRange(t, kernel, axes, 1, "kernel_shape");
  RequireRange(t, w.stride, axes, 1, "strides");
  RequireRange(t, w.dilation, axes, 1, "dilations");
  RequireRange(t, pads, 2 * axes, 0, "pads");
  w.before.assign(pads.begin(), pads.begin() + std::ssize(kernel));
  w.after.assign(pads.begin() + std::ssize(kernel), pads.end());
  const std::string automatic = t.Text("auto_pad", "NOTSET");
  if (automatic == "NOTSET" || automatic == "VALID") return w;
  if (automatic != "SAME_UPPER" && automatic != "SAME_LOWER")
    throw t.Invalid("auto_pad is unknown");
  for (size_t i = 0; i < axes; ++i) {
    const int64_t extent = input.dims()[i + 2];
    const int64_t reach = (CeilDiv(extent, w.stride[i]) - 1) * w.stride[i] + w.Span(i);
    const int64_t total = std::max<int64_t>(reach - extent, 0);
    w.before[i] = automatic == "SAME_UPPER" ? total / 2 : total - total / 2;
    w.after[i] = total - w.before[i];
  }
  return w;
}

std::string Windows::Fields(const Ints& pad) const {
  return WindowField("kernel_size", "kernel", kernel, 0) +
         WindowField("stride", "stride", stride, 1) + WindowField("pad", "pad", pad, 0);
}

BlobId PadWithZeros(Translator& t, BlobId images, const Ints& before, const Ints& after) {
  if (AllAre(before, 0) && AllAre(after, 0)) return images;
  const Shape x = ImageShape(t, images);
  if (!t.stock_layers()) return EmitPad(t, images, before, after, "");
  const Ints pad = {std::max(before[0], after[0]), std::max(before[1], after[1])};
  const BlobId wide =
      FilterChannels(t, "Convolution", images, {{{1}, {1}}}, Windows{{1, 1}, {1, 1}}.Fields(pad),
                     "pad", PaddedShape(x, pad, pad));
  return CropTo(t, wide, PaddedShape(x, before, after), {pad[0] - before[0], pad[1] - before[1]});
}

BlobId CropTo(Translator& t, BlobId images, const Shape& result, const Ints& offset) {
  if (t.shape(images) == result) return images;
  const Shape x = ImageShape(t, images);
  // Crop takes its size from another blob. Doppio never computes that one's values.
  const Windows shrink{{x[2] - result[2] + 1, x[3] - result[3] + 1}, {1, 1}};
  const BlobId model = t.Emit(
      {"Pooling", {images}, "pooling_param {" + shrink.Fields({0, 0}) + " }", "size"}, result);
  const std::string settings =
      AllAre(offset, 0) ? ""
                        : fmt::format("crop_param {{ offset: [{}] }}", fmt::join(offset, ", "));
  return t.Emit({"Crop", {images, model}, settings, "crop"}, result);
}

void ImportPool(Translator& t) {
  const BlobId x = t.BlobAt(0);
  const Shape input = ImageShape(t, x);
  const Windows w = Windows::Of(t, input, t.List("kernel_shape"));
  if (!AllAre(w.dilation, 1)) throw t.Unsupported("its window is dilated");
  const std::array<PoolAxis, 2> axes = PoolAxesOf(t, input, w);
  const bool rounds_up = t.Int("ceil_mode", 0) != 0;
  const auto fits = [&](const PoolAxis& a) {
    return a.before == a.after && a.CaffeCount(a.before, rounds_up) == a.count;
  };
  if (t.stock_layers() || !std::ranges::all_of(axes, fits)) {
    t.Set(PoolAndCrop(t, x, w, axes));
    return;
  }
  const bool is_max = t.op() == "MaxPool";
  const bool skips_pad = !is_max && t.Int("count_include_pad", 0) == 0 && !AllAre(w.before, 0);
  const std::string settings = fmt::format(
      "pooling_param {{ pool: {}{}{}{} }}", is_max ? "MAX" : "AVE", w.Fields(w.before),
      rounds_up ? "" : " round_mode: FLOOR", skips_pad ? " count_include_pad: false" : "");
  t.Set(t.Emit({"Pooling", {x}, settings}, {input[0], input[1], axes[0].count, axes[1].count}));
}

void ImportPad(Translator& t) {
  const Ints listed = t.List("pads", {}, 1);
  if (AllAre(listed, 0)) {
    t.Set(t.ViewAt(0));
    return;
  }
  BlobId x = t.BlobAt(0);
  Shape kept = ImageShape(t, x);
  const Ints axes = t.List("axes", FirstAxes(4), 3);
  RequireRange(t, listed, 2 * axes.size(), -kLargestWindow, "pads");
  Ints before(2);
  Ints after(2);
  Ints offset(2);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = t.Axis(axes[i], 4);
    const int64_t first = listed[i];
    const int64_t second = listed[i + axes.size()];
    if (first == 0 && second == 0) continue;
    if (axis < 2) throw t.Unsupported("it pads the batch or the channels");
    before[axis - 2] = std::max<int64_t>(first, 0);
    after[axis - 2] = std::max<int64_t>(second, 0);
    offset[axis - 2] = before[axis - 2] - first;
    kept = kept.With(axis, kept[axis] - offset[axis - 2] - (after[axis - 2] - second));
  }
  x = CropTo(t, x, kept, offset);
  const std::string mode = t.Text("mode", "constant");
  const float value = t.Has(2) ? static_cast<float>(t.ScalarAt(2)) : t.Float("value", 0);
  if (mode == "constant" && value == 0) {
    t.Set(PadWithZeros(t, x, before, after));
  } else if (mode == "constant") {
    t.Set(EmitPad(t, x, before, after, fmt::format("value: {}", std::max(value, kLowest))));
  } else if (mode == "reflect" || mode == "edge") {
    t.Set(EmitPad(t, x, before, after, mode == "edge" ? "mode: EDGE" : "mode: REFLECT"));
  } else {
    throw t.Unsupported(fmt::format("its mode is \"{}\"", Printable(mode)));
  }
}

void ImportResize(Translator& t) {
  const BlobId x = t.BlobAt(0);
  const Shape input = ImageShape(t, x);
  const std::string mode = t.Text("mode", "nearest");
  const bool is_linear = mode == "linear";
  if (!is_linear && mode != "nearest")
    throw t.Unsupported(fmt::format("its mode is \"{}\"", Printable(mode)));
  if (t.Int("antialias", 0) != 0 || t.Text("keep_aspect_ratio_policy", "stretch") != "stretch") {
    throw t.Unsupported("it has antialias or keep_aspect_ratio_policy");
  }
  std::array<double, 2> scales{};
  const Shape top = ResizedShape(t, input, scales);
  const std::string coordinates =
      t.Text("coordinate_transformation_mode", t.opset() < 11 ? "asymmetric" : "half_pixel");
  const bool aligns = is_linear && coordinates == "align_corners";
  for (int i = 0; i < 2; ++i) {
    if (!is_linear) RequireUsualNearest(t, coordinates, input[i + 2], top[i + 2], scales[i]);
    const bool is_centred =
        coordinates == "half_pixel" || (coordinates == "pytorch_half_pixel" && top[i + 2] > 1);
    if (is_linear && !aligns && !is_centred) {
      throw t.Unsupported(
          fmt::format("it blends with the coordinates \"{}\"", Printable(coordinates)));
    }
  }
  constexpr double kLargestFilter = 32;
  const bool is_whole = scales[0] == scales[1] && scales[0] == std::floor(scales[0]);
  if (is_whole && scales[0] == 1) {
    t.Set(x);
  } else if (t.stock_layers() && is_whole && !aligns && scales[0] <= kLargestFilter) {
    t.Set(EnlargeByFilter(t, x, static_cast<int64_t>(scales[0]), is_linear, top));
  } else {
    const std::string size = t.Has(3)
                                 ? fmt::format("height: {} width: {}", top[2], top[3])
                                 : fmt::format("scale_h: {} scale_w: {}", scales[0], scales[1]);
    t.Set(t.Emit(
        {"Resize",
         {x},
         fmt::format("resize_param {{ {} mode: {}{} }}", size, is_linear ? "LINEAR" : "NEAREST",
                     aligns ? " align_corners: true" : "")},
        top));
  }
}

}  // namespace doppio::importer
