// The operators that rearrange, cut, join and reduce.

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "format/onnx/operators.h"

namespace doppio::importer {
namespace {

std::set<int> AxesOf(const Translator& t, const Ints& listed, int rank) {
  std::set<int> axes;
  for (const int64_t axis : listed) {
    if (!axes.insert(t.Axis(axis, rank)).second) throw t.Invalid("it names an axis twice");
  }
  return axes;
}

Shape WithoutAxes(const Shape& shape, const std::set<int>& axes) {
  Ints dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!axes.contains(axis)) dims.push_back(shape[axis]);
  }
  return Shape(dims);
}

Shape AskedShape(Translator& t, const Shape& x) {
  Ints dims = t.ConstantAt(1).Integers();
  for (int axis = 0; axis < std::min<int64_t>(x.rank(), std::ssize(dims)); ++axis) {
    if (dims[axis] == 0 && t.Int("allowzero", 0) == 0) dims[axis] = x[axis];
  }
  const auto open = std::ranges::find(dims, -1);
  if (open == dims.end()) return Shape(dims);
  *open = 1;
  if (IsValidShape(Shape(dims))) *open = x.Count() / std::max<int64_t>(Shape(dims).Count(), 1);
  return Shape(dims);
}

// Returns the shape after Reshape, Flatten, Squeeze or Unsqueeze. It may be invalid.
Shape ReshapedShape(Translator& t, const Shape& x) {
  if (t.op() == "Reshape") return AskedShape(t, x);
  if (t.op() == "Flatten") {
    const int64_t given = t.Int("axis", 1);
    const int axis = given == x.rank() ? x.rank() : t.Axis(given, x.rank());
    return {x.Count(0, axis), x.CountFrom(axis)};
  }
  const Ints axes = t.List("axes", {}, 1);
  Ints dims = x.dims();
  if (t.op() == "Squeeze") {
    if (!axes.empty()) return WithoutAxes(x, AxesOf(t, axes, x.rank()));
    std::erase(dims, 1);
    // A model for one sample may drop the batch's axis along with the others.
    if (!t.IsConstant(0) && x[0] == 1) dims.insert(dims.begin(), 1);
    return Shape(dims);
  }
  for (const int axis : AxesOf(t, axes, x.rank() + static_cast<int>(axes.size()))) {
    dims.insert(dims.begin() + axis, 1);
  }
  return Shape(dims);
}

// Recognises ShuffleNet's Reshape, Transpose and Reshape.
bool TryShuffle(Translator& t, const Shape& result) {
  const View view = t.ViewAt(0);
  const DraftLayer& split = t.draft().producer(view.blob);
  if (view.order != Ints{0, 2, 1, 3, 4} || split.settings.type() != "Reshape") return false;
  const BlobId x = split.bottoms[0];
  const Shape parts = t.shape(view.blob);
  if (t.shape(x) != result || result != Shape{parts[0], parts[1] * parts[2], parts[3], parts[4]}) {
    return false;
  }
  constexpr int64_t kMostSlices = 64;
  const int64_t groups = parts[1];
  if (!t.stock_layers() || groups > kMostSlices) {
    t.Set(t.Emit(
        {"ShuffleChannel", {x}, fmt::format("shuffle_channel_param {{ group: {} }}", groups)}));
    return true;
  }
  // Stacking the groups' planes on top of each other interleaves their channels.
  const BlobId stacked = t.Emit(
      {"Concat", t.Slice(x, 1, Ints(groups, parts[2])), "concat_param { axis: 2 }", "shuffle"},
      {parts[0], parts[2], groups * parts[3], parts[4]});
  t.Set(t.Reshape(stacked, result));
  return true;
}

// Returns entries [start, start + count) of one of the view's axes.
View CutView(Translator& t, View view, int axis, int64_t start, int64_t count) {
  if (count == 0) throw t.Unsupported("its result is empty");
  Ints sizes = {start, count, t.shape(view)[axis] - start - count};
  std::erase(sizes, 0);
  view.blob = t.Slice(view.blob, static_cast<int>(view.order[axis]), sizes)[start > 0 ? 1 : 0];
  return view;
}

struct Stretch {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};

Stretch StretchOf(int64_t start, int64_t end, int64_t step, int64_t extent) {
  if (extent == 0) return {};
  const int64_t back = step < 0 ? 1 : 0;
  start = std::clamp<int64_t>(start < 0 ? start + extent : start, 0, extent - back);
  end = std::clamp<int64_t>(end < 0 ? end + extent : end, -back, extent - back);
  const int64_t length = std::max<int64_t>(step < 0 ? start - end : end - start, 0);
  const int64_t count = CeilDiv(length, std::abs(step));
  return {start, count, count > 1 ? step : 1};
}

// Returns what a Slice takes of each axis.
std::vector<Stretch> StretchesOf(Translator& t, const Shape& x) {
  const Ints starts = t.List("starts", {}, 1);
  const Ints ends = t.List("ends", {}, 2);
  const Ints axes = t.List("axes", FirstAxes(static_cast<int>(starts.size())), 3);
  const Ints steps = t.List("steps", Ints(starts.size(), 1), 4);
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size() || std::ranges::count(steps, 0) > 0) {
    throw t.Invalid("its starts, ends, axes and steps do not match");
  }
  std::vector<Stretch> stretches;
  for (const int64_t extent : x.dims()) stretches.push_back({0, extent});
  for (size_t i = 0; i < starts.size(); ++i) {
    const int axis = t.Axis(axes[i], x.rank());
    stretches[axis] = StretchOf(starts[i], ends[i], steps[i], x[axis]);
  }
  return stretches;
}

// Reduces the blob's `axes` to length 1.
BlobId ReduceBlob(Translator& t, BlobId x, const std::set<int>& axes) {
  const Shape shape = t.shape(x);
  Shape result = shape;
  for (const int axis : axes) result = result.With(axis, 1);
  const bool is_max = t.op().find("Max") != std::string::npos;
  const bool is_mean = t.op() == "ReduceMean" || t.op() == "GlobalAveragePool";
  const std::string pooling =
      fmt::format("pooling_param {{ pool: {} global_pooling: true }}", is_max ? "MAX" : "AVE");
  if ((is_max || is_mean) && shape.rank() == 4 && axes == std::set{2, 3}) {
    return t.Emit({"Pooling", {x}, pooling}, result);
  }
  Ints order = FirstAxes(shape.rank());
  std::ranges::stable_partition(order, [&](int axis) { return !axes.contains(axis); });
  x = t.Arrange({x, order});
  const Shape kept = WithoutAxes(shape, axes);
  if (is_max) {
    x = t.Reshape(x, {shape[0], kept.CountFrom(1), shape.Count() / kept.Count(), 1});
    return t.Reshape(t.Emit({"Pooling", {x}, pooling}, {shape[0], kept.CountFrom(1), 1, 1}),
                     result);
  }
  const bool is_norm = t.op() == "ReduceL2";
  const std::string settings = fmt::format("reduction_param {{ operation: {} axis: {} }}",
                                           is_mean   ? "MEAN"
                                           : is_norm ? "SUMSQ"
                                                     : "SUM",
                                           kept.rank());
  x = t.Emit({"Reduction", {x}, settings}, kept);
  // The shift keeps the gradient finite where all values are 0.
  if (is_norm) x = t.Emit({"Power", {x}, "power_param { power: 0.5 shift: 1e-20 }", "root"});
  return t.Reshape(x, result);
}

}  // namespace

BlobId TileTo(Translator& t, BlobId blob, const Shape& result) {
  if (t.shape(blob).rank() != result.rank() || t.shape(blob)[0] != result[0]) {
    throw t.Unsupported("it broadcasts over the batch");
  }
  for (int axis = 1; axis < result.rank(); ++axis) {
    if (t.shape(blob)[axis] == result[axis]) continue;
    const std::string settings =
        fmt::format("tile_param {{ axis: {} tiles: {} }}", axis, result[axis]);
    blob = t.Emit({"Tile", {blob}, settings, "tile"}, t.shape(blob).With(axis, result[axis]));
  }
  return blob;
}

void ImportIdentity(Translator& t) {
  if (t.IsConstant(0)) {
    t.Afford(t.ShapeAt(0));
    t.Set(t.ConstantAt(0));
  } else {
    t.Set(t.ViewAt(0));
  }
}

void ImportCast(Translator& t) {
  if (t.IsConstant(0)) {
    FoldCast(t);
    return;
  }
  if (CastsToIntegers(t)) throw t.Unsupported("it makes integers of the data");
  t.Set(t.ViewAt(0));
}

void ImportReshape(Translator& t) {
  const Shape x = t.ShapeAt(0);
  const Shape result = ReshapedShape(t, x);
  if (!IsValidShape(result) || result.Count() != x.Count()) {
    throw t.Invalid(
        fmt::format("its input of {} does not fill the shape that it asks for", x.ToString()));
  }
  if (t.IsConstant(0)) {
    Constant constant = t.ConstantAt(0);
    constant.shape = t.Afford(result);
    t.Set(std::move(constant));
  } else if (!TryShuffle(t, result) && !TryGroupNorm(t, result)) {
    t.Set(t.Reshape(t.BlobAt(0), result));
  }
}

void ImportTranspose(Translator& t) {
  const Shape x = t.ShapeAt(0);
  const Ints axes = FirstAxes(x.rank());
  const Ints order = t.List("perm", {axes.rbegin(), axes.rend()});
  if (!std::ranges::is_permutation(order, axes))
    throw t.Invalid("perm does not name each axis once");
  if (t.IsConstant(0)) {
    t.Afford(x);
    t.Set(t.ConstantAt(0).Transposed(order));
    return;
  }
  if (order[0] != 0) throw t.Unsupported("it moves the batch's axis");
  const View view = t.ViewAt(0);
  t.Set(View{view.blob, Permuted(Shape(view.order), order).dims()});
}

void ImportSlice(Translator& t) {
  const Shape x = t.ShapeAt(0);
  const std::vector<Stretch> stretches = StretchesOf(t, x);
  if (t.IsConstant(0)) {
    Ints dims;
    Ints strides = StridesOf(x);
    int64_t offset = 0;
    for (int axis = 0; axis < x.rank(); ++axis) {
      dims.push_back(stretches[axis].count);
      offset += stretches[axis].start * strides[axis];
      strides[axis] *= stretches[axis].step;
    }
    t.Set(t.ConstantAt(0).Strided(t.Afford(Shape(dims)), offset, strides));
    return;
  }
  View view = t.ViewAt(0);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (stretches[axis].step != 1) throw t.Unsupported("it slices the data with a step");
    view = CutView(t, view, axis, stretches[axis].start, stretches[axis].count);
  }
  t.Set(view);
}

void ImportExpand(Translator& t) {
  const Shape asked(t.ConstantAt(1).Integers());
  if (!IsValidShape(asked)) throw t.Invalid("the shape that it asks for is out of range");
  const Shape result = BroadcastShape(t, t.ShapeAt(0), asked);
  if (t.IsConstant(0)) {
    t.Set(t.ConstantAt(0).Expanded(t.Afford(result)));
  } else {
    t.Set(TileTo(t, t.BlobAt(0), result));
  }
}

void ImportGather(Translator& t) {
  const Shape x = t.ShapeAt(0);
  const int axis = t.Axis(t.Int("axis", 0), x.rank());
  const Constant& indices = t.ConstantAt(1);
  const Ints picks = indices.Integers();
  const int64_t count = t.Afford(indices.shape).Count();
  const int64_t start = picks.empty() ? 0 : picks[0] + (picks[0] < 0 ? x[axis] : 0);
  const auto has_gap = [](int64_t a, int64_t b) { return b != a + 1; };
  if (std::ranges::adjacent_find(picks, has_gap) != picks.end() || start < 0 ||
      start + count > x[axis]) {
    throw t.Unsupported("its indices are not one run within the axis");
  }
  const BlobId part = t.Arrange(CutView(t, t.ViewAt(0), axis, start, count));
  t.Set(t.Reshape(part, x.Axes(0, axis).Append(indices.shape).Append(x.Axes(axis + 1, x.rank()))));
}

void ImportConcat(Translator& t) {
  const int axis = t.Axis(t.Int("axis", 0), t.ShapeAt(0).rank());
  if (axis == 0) throw t.Unsupported("it joins batches");
  std::vector<BlobId> parts(t.node().input_size());
  for (int input = 0; input < t.node().input_size(); ++input) parts[input] = t.BlobAt(input);
  const std::string settings = axis == 1 ? "" : fmt::format("concat_param {{ axis: {} }}", axis);
  t.Set(parts.size() == 1 ? parts[0] : t.Emit({"Concat", parts, settings}, JoinedShape(t, axis)));
}

void ImportSplit(Translator& t) {
  const View x = t.ViewAt(0);
  const int axis = t.Axis(t.Int("axis", 0), t.shape(x).rank());
  const int64_t extent = t.shape(x)[axis];
  const int outputs = t.node().output_size();
  Ints even(outputs, CeilDiv(extent, outputs));
  even.back() = extent - (outputs - 1) * even[0];
  const Ints sizes = t.List("split", even, 1);
  const auto fits = [&](int64_t size) { return size > 0 && size <= extent; };
  if (std::ssize(sizes) != outputs || !std::ranges::all_of(sizes, fits) ||
      std::reduce(sizes.begin(), sizes.end()) != extent) {
    throw t.Invalid(fmt::format("its parts do not make up an axis of {}", extent));
  }
  const std::vector<BlobId> parts = t.Slice(x.blob, static_cast<int>(x.order[axis]), sizes);
  for (int output = 0; output < outputs; ++output) t.Set(View{parts[output], x.order}, output);
}

void ImportReduction(Translator& t) {
  View view = t.ViewAt(0);
  const Shape x = t.shape(view);
  Ints listed = t.List("axes", {}, 1);
  if (t.op().starts_with("Global")) {
    for (int axis = 2; axis < x.rank(); ++axis) listed.push_back(axis);
  }
  const std::set<int> axes = AxesOf(t, listed, x.rank());
  if (axes.empty() || axes.contains(0)) throw t.Unsupported("it reduces over the batch");
  std::set<int> stored;
  for (const int axis : axes) stored.insert(static_cast<int>(view.order[axis]));
  view.blob = ReduceBlob(t, view.blob, stored);
  if (t.Int("keepdims", 1) != 0) {
    t.Set(view);
  } else {
    t.Set(t.Reshape(t.Arrange(view), WithoutAxes(x, axes)));
  }
}

}  // namespace doppio::importer
