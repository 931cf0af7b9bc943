// The operators that normalise.

#include <fmt/core.h>

#include <algorithm>

#include "format/onnx/operators.h"
#include "format/weights/safetensors.h"

namespace doppio::importer {
namespace {

constexpr float kUsualEpsilon = 1e-5F;

int64_t ChannelsOf(const Translator& t, BlobId x) {
  if (t.shape(x).rank() < 2) throw t.Invalid("its input has no axis of channels");
  return t.shape(x)[1];
}

StoredBlob WeightsAt(Translator& t, int input, const Shape& shape) {
  const Constant& constant = t.ConstantAt(input);
  if (constant.shape.Count() == shape.Count()) return constant.ToBlob(shape);
  throw t.Invalid(fmt::format("input {} is {}, but must be {}", input, constant.shape.ToString(),
                              shape.ToString()));
}

// Returns the first module that one of the node's weights names.
std::string ModuleOfWeights(Translator& t) {
  for (int input = 1; input < t.node().input_size(); ++input) {
    if (std::string name = t.ModuleAt(input); !name.empty()) return name;
  }
  return "";
}

// Returns the settings of a LayerNorm over the view's last `axes` axes. The view may be rearranged.
std::string LayerNormFields(Translator& t, View& x, int axes, float epsilon) {
  const int rank = t.shape(x).rank();
  if (axes >= rank) throw t.Unsupported("it normalises over the batch");
  if (axes > 1) x = {t.Arrange(x), FirstAxes(rank)};
  return fmt::format("axis: {} num_axes: {} eps: {}", x.order[rank - axes], axes, epsilon);
}

// Returns the axis of a ReduceMean that keeps the one axis which it reduces, or 0.
int64_t AxisOfMean(Translator& t, const onnx::Node& mean, int rank) {
  const onnx::Attribute* keeps = FindAttribute(mean, "keepdims");
  const onnx::Attribute* listed = FindAttribute(mean, "axes");
  Ints axes;
  if (listed != nullptr) axes.assign(listed->ints().begin(), listed->ints().end());
  if (mean.input_size() > 1 && !mean.input(1).empty())
    axes = t.ConstantOf(mean.input(1)).Integers();
  return axes.size() == 1 && (keeps == nullptr || keeps->i() != 0) ? t.Axis(axes[0], rank) : 0;
}

bool HoldsOnly(const Constant& constant, double value) {
  return std::ranges::count(constant.values, value) == std::ssize(constant.values);
}

}  // namespace

void ImportBatchNorm(Translator& t) {
  const BlobId x = t.BlobAt(0);
  const Shape channels{ChannelsOf(t, x)};
  if (t.Int("spatial", 1) == 0) throw t.Unsupported("it normalises each pixel by itself");
  // Running sums cannot have a momentum of 1, and one of 0 would keep only the last batch.
  float fraction = t.Float("momentum", 0.9F);
  if (const bool is_usable = fraction > 0 && fraction < 0.9999F; !is_usable) fraction = 0.9F;
  const std::string name = ModuleOfWeights(t);
  const BlobId normalized = t.Emit(
      {.type = "BatchNorm",
       .bottoms = {x},
       .settings = fmt::format("batch_norm_param {{ moving_average_fraction: {} eps: {} }}",
                               fraction, t.Float("epsilon", kUsualEpsilon)),
       .weights = RunningSums(WeightsAt(t, 3, channels), WeightsAt(t, 4, channels), fraction),
       .name = name});
  t.Set(t.Emit({.type = "Scale",
                .bottoms = {normalized},
                .settings = "scale_param { bias_term: true }",
                .part = "scale",
                .weights = {WeightsAt(t, 1, channels), WeightsAt(t, 2, channels)},
                .name = name}));
}

void ImportLayerNorm(Translator& t) {
  View x = t.ViewAt(0);
  const Shape input = t.shape(x);
  const Shape each = input.Axes(t.Axis(t.Int("axis", -1), input.rank()), input.rank());
  const std::string fields = LayerNormFields(t, x, each.rank(), t.Float("epsilon", kUsualEpsilon));
  const StoredBlob gain = WeightsAt(t, 1, each);
  const StoredBlob offset =
      t.Has(2) ? WeightsAt(t, 2, each) : StoredBlob{each, std::vector<float>(each.Count())};
  x.blob = t.Emit({.type = "LayerNorm",
                   .bottoms = {x.blob},
                   .settings = fmt::format(
                       "{}layer_norm_param {{ {} }}",
                       t.Has(2) ? "" : "param { lr_mult: 1 } param { lr_mult: 0 } ", fields),
                   .weights = {gain, offset},
                   .name = ModuleOfWeights(t)});
  t.Set(x);
}

// Before operator set 17, it is d / sqrt(mean(d ^ 2) + epsilon), with d = x - mean(x).
bool TryLayerNorm(Translator& t) {
  const auto before = [&](const onnx::Node* node, int input, const char* op, int inputs) {
    return node != nullptr ? t.Producer(node->input(input), op, inputs) : nullptr;
  };
  const onnx::Node* centred = before(&t.node(), 0, "Sub", 2);
  const onnx::Node* mean = before(centred, 1, "ReduceMean", 1);
  const onnx::Node* sum = before(before(&t.node(), 1, "Sqrt", 1), 0, "Add", 2);
  const onnx::Node* variance = before(sum, 0, "ReduceMean", 1);
  const onnx::Node* square = before(variance, 0, "Pow", 2);
  if (mean == nullptr || square == nullptr || mean->input(0) != centred->input(0) ||
      square->input(0) != t.NameAt(0) || t.ScalarOf(square->input(1)) != 2 ||
      !t.ScalarOf(sum->input(1))) {
    return false;
  }
  View x = t.ViewOf(mean->input(0));
  const int rank = t.shape(x).rank();
  const int64_t axis = AxisOfMean(t, *mean, rank);
  if (axis == 0 || axis != AxisOfMean(t, *variance, rank)) return false;
  x.blob = t.Emit({"LayerNorm",
                   {x.blob},
                   fmt::format("layer_norm_param {{ axis: {} eps: {} scale_bias: false }}",
                               x.order[axis], static_cast<float>(*t.ScalarOf(sum->input(1))))});
  t.Set(x);
  return true;
}

void ImportGroupNorm(Translator& t) {
  const BlobId x = t.BlobAt(0);
  const Shape channels{ChannelsOf(t, x)};
  t.Set(t.Emit(
      {.type = "GroupNorm",
       .bottoms = {x},
       .settings = fmt::format("group_norm_param {{ group: {} eps: {} }}",
                               t.Int("num_groups", channels[0]), t.Float("epsilon", kUsualEpsilon)),
       .weights = {WeightsAt(t, 1, channels), WeightsAt(t, 2, channels)},
       .name = ModuleOfWeights(t)}));
}

// PyTorch writes a Reshape into groups, an InstanceNormalization and a Reshape back.
bool TryGroupNorm(Translator& t, const Shape& result) {
  const onnx::Node* norm = t.Producer(t.NameAt(0), "InstanceNormalization", 3);
  const onnx::Node* split = norm != nullptr ? t.Producer(norm->input(0), "Reshape") : nullptr;
  if (split == nullptr || !HoldsOnly(t.ConstantOf(norm->input(1)), 1) ||
      !HoldsOnly(t.ConstantOf(norm->input(2)), 0)) {
    return false;
  }
  const Shape groups = t.ShapeAt(0);
  const View x = t.ViewOf(split->input(0));
  if (t.shape(x) != result || result.rank() < 2 || groups[0] != result[0] ||
      result[1] % groups[1] != 0) {
    return false;
  }
  const float epsilon = t.draft().producer(t.ViewAt(0).blob).settings.group_norm_param().eps();
  t.Set(t.Emit({"GroupNorm",
                {t.Arrange(x)},
                fmt::format("group_norm_param {{ group: {} eps: {} scale_bias: false }}", groups[1],
                            epsilon)}));
  return true;
}

void ImportLrn(Translator& t) {
  t.Set(t.Emit(
      {"LRN",
       {t.BlobAt(0)},
       fmt::format("lrn_param {{ local_size: {} alpha: {} beta: {} k: {} }}", t.Int("size", 0),
                   t.Float("alpha", 1e-4F), t.Float("beta", 0.75F), t.Float("bias", 1))}));
}

void ImportSoftmax(Translator& t) {
  const bool flattens = t.opset() < 13;  // All axes from `axis` on then count as one.
  const View x = t.ViewAt(0);
  const Shape shape = t.shape(x);
  const int axis = t.Axis(t.Int("axis", flattens ? 1 : -1), shape.rank());
  if (axis == 0) throw t.Unsupported("it normalises over the batch");
  const auto softmax = [&](BlobId blob, int64_t over) {
    const bool takes_log = t.op() == "LogSoftmax";
    const BlobId shares =
        t.Emit({"Softmax",
                {blob},
                over == 1 ? "" : fmt::format("softmax_param {{ axis: {} }}", over),
                takes_log ? "softmax" : ""});
    return takes_log ? t.Emit({"Log", {shares}}) : shares;
  };
  if (flattens && shape.CountFrom(axis + 1) > 1) {
    const BlobId rows =
        t.Reshape(t.Arrange(x), shape.Axes(0, axis).Append({shape.CountFrom(axis)}));
    t.Set(t.Reshape(softmax(rows, axis), shape));
  } else {
    t.Set(View{softmax(x.blob, x.order[axis]), x.order});
  }
}

}  // namespace doppio::importer
