// Convolutions and matrix products.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "format/onnx/operators.h"

namespace doppio::importer {
namespace {

// Weights that several nodes use stay tied. Exporters also merge weights that are merely equal, as
// new ones often are, so a tensor of one value is not.
std::string TiesOf(Translator& t) {
  const std::vector<double>& values = t.ConstantAt(1).values;
  if (!t.IsShared(1) || t.Float("alpha", 1) != 1 || t.Float("beta", 1) != 1 ||
      std::ranges::adjacent_find(values, std::not_equal_to()) == values.end()) {
    return "";
  }
  const std::string name =
      fmt::format("{}/{}{}", PlainName(t.NameAt(1)), t.op(), t.Int("transB", 0) != 0 ? "T" : "");
  std::string ties = fmt::format("param {{ name: '{}' }} ", name);
  if (t.Has(2)) ties += fmt::format("param {{ name: '{}/{}' }} ", name, PlainName(t.NameAt(2)));
  return ties;
}

// Returns the layer for a node whose inputs are x, the weights and perhaps a bias.
LayerSpec ProductLayer(Translator& t, const std::string& type, BlobId x, StoredBlob weights,
                       int64_t outputs, const std::string& fields) {
  LayerSpec spec{.type = type, .bottoms = {x}, .name = t.ModuleAt(1)};
  spec.settings =
      fmt::format("{}{}_param {{ num_output: {} {} {} weight_filler {{ type: 'msra' }} }}",
                  TiesOf(t), type == "InnerProduct" ? "inner_product" : "convolution", outputs,
                  t.Has(2) ? "" : "bias_term: false", fields);
  spec.weights.push_back(std::move(weights));
  if (!t.Has(2)) return spec;
  const Constant& bias = t.ConstantAt(2);
  if (std::ssize(bias.values) != 1 && WithRank(bias.shape, 2) != Shape{1, outputs}) {
    throw t.Invalid(fmt::format("its bias is {}, for {} outputs", bias.shape.ToString(), outputs));
  }
  StoredBlob& blob = spec.weights.emplace_back(bias.ToBlob({outputs}));
  blob.data.resize(t.Afford({outputs}).Count(), static_cast<float>(bias.values[0]));
  for (float& value : blob.data) value *= t.Float("beta", 1);
  return spec;
}

// What Conv and ConvTranspose have in common.
struct Filters {
  explicit Filters(Translator& t)
      : x(t.BlobAt(0)), input(t.shape(x)), weights(t.ConstantAt(1)), group(t.Int("group", 1)) {
    const Shape& w = weights.shape;
    const bool transposed = t.op() == "ConvTranspose";
    if (input.rank() < 3 || w.rank() != input.rank() || w.Count() == 0 || group < 1 ||
        w[0] % group != 0 || input[1] != (transposed ? w[0] : w[1] * group)) {
      throw t.Invalid(fmt::format("its weights of {} in {} group(s) do not fit its input of {}",
                                  w.ToString(), group, input.ToString()));
    }
    windows = Windows::Of(t, input, w.Axes(2, w.rank()).dims());
    output = input.With(1, transposed ? w[1] * group : w[0]);
  }

  BlobId Emit(Translator& t, const char* type, const Ints& pad, const Shape& top) const {
    std::string fields = windows.Fields(pad);
    if (group > 1) fields += fmt::format(" group: {}", group);
    if (std::ranges::max(windows.dilation) > 1) {
      fields += fmt::format(" dilation: [{}]", fmt::join(windows.dilation, ", "));
    }
    return t.Emit(ProductLayer(t, type, x, weights.ToBlob(weights.shape), output[1], fields), top);
  }

  BlobId x;
  Shape input;
  const Constant& weights;
  int64_t group;
  Windows windows;
  Shape output;  // Its spatial axes start as the input's.
};

}  // namespace

void ImportConv(Translator& t) {
  Filters f(t);
  const Windows& w = f.windows;
  bool is_even = true;  // Whether padding both ends like the first gives the same windows.
  for (int i = 0; i < std::ssize(w.kernel); ++i) {
    const int64_t travel = f.input[i + 2] + w.before[i] - w.Span(i);
    if (travel + w.after[i] < 0) {
      throw t.Invalid(
          fmt::format("its input of {} is smaller than its kernel", f.input.ToString()));
    }
    const int64_t last = (travel + w.after[i]) / w.stride[i];
    is_even = is_even && travel + w.before[i] >= 0 && (travel + w.before[i]) / w.stride[i] == last;
    f.output = f.output.With(i + 2, last + 1);
  }
  if (!is_even) f.x = PadWithZeros(t, f.x, w.before, w.after);
  t.Set(f.Emit(t, "Convolution", is_even ? w.before : Ints(w.kernel.size()), f.output));
}

void ImportConvTranspose(Translator& t) {
  if (t.Text("auto_pad", "").starts_with("SAME")) throw t.Unsupported("it has auto_pad");
  Filters f(t);
  const Windows& w = f.windows;
  const size_t axes = w.kernel.size();
  const Ints extra = t.List("output_padding", Ints(axes));
  if (extra.size() != axes) throw t.Invalid("output_padding does not match its axes");
  // Caffe cuts as much from both ends. So cut less, of a longer input if need be, and then crop.
  Ints more_input(axes);
  Ints pad(axes);
  Ints offset(axes);
  Shape top = f.output;
  for (int i = 0; i < static_cast<int>(axes); ++i) {
    if (extra[i] < 0 || extra[i] >= std::max(w.stride[i], w.dilation[i])) {
      throw t.Invalid("output_padding is out of range");
    }
    const int64_t full = (f.input[i + 2] - 1) * w.stride[i] + w.Span(i);
    const int64_t cut = w.after[i] - extra[i];
    more_input[i] = cut < 0 ? CeilDiv(-cut, w.stride[i]) : 0;
    pad[i] = std::min(w.before[i], cut + more_input[i] * w.stride[i]);
    offset[i] = w.before[i] - pad[i];
    top = top.With(i + 2, full + more_input[i] * w.stride[i] - 2 * pad[i]);
    f.output = f.output.With(i + 2, full - w.before[i] - cut);
  }
  f.x = PadWithZeros(t, f.x, Ints(axes), more_input);
  t.Set(CropTo(t, f.Emit(t, "Deconvolution", pad, top), f.output, offset));
}

void ImportMatMul(Translator& t) {
  if (t.Int("transA", 0) != 0) throw t.Unsupported("it transposes the batch");
  const View view = t.ViewAt(0);
  const Shape input = t.shape(view);
  const Constant& given = t.ConstantAt(1);
  const int last = input.rank() - 1;
  const bool by_rows = t.Int("transB", 0) != 0;
  if (last < 1 || given.shape.rank() != 2)
    throw t.Unsupported("it is not a batch times one matrix");
  if (given.shape[by_rows ? 1 : 0] != input[last] || given.values.empty()) {
    throw t.Invalid(fmt::format("its weights of {} do not fit its input of {}",
                                given.shape.ToString(), input.ToString()));
  }
  const int64_t outputs = given.shape[by_rows ? 0 : 1];
  const Shape matrix{outputs, input[last]};
  StoredBlob weights = by_rows ? given.ToBlob(matrix) : given.Transposed({1, 0}).ToBlob(matrix);
  if (const float alpha = t.Float("alpha", 1); alpha != 1) {
    for (float& value : weights.data) value *= alpha;
  }
  if (input.rank() == 4 && view.order[last] == 1) {  // A product over the channels of each pixel.
    weights.shape = matrix.Append({1, 1});
    LayerSpec spec =
        ProductLayer(t, "Convolution", view.blob, std::move(weights), outputs, "kernel_size: 1");
    t.Set(View{t.Emit(std::move(spec), t.shape(view.blob).With(1, outputs)), view.order});
    return;
  }
  BlobId x = t.Arrange(view);
  // InnerProduct flattens its bottom itself.
  if (const DraftLayer& before = t.draft().producer(x); before.settings.type() == "Flatten") {
    x = before.bottoms[0];
  }
  const std::string axis = last == 1 ? "" : fmt::format("axis: {}", last);
  t.Set(t.Emit(ProductLayer(t, "InnerProduct", x, std::move(weights), outputs, axis),
               input.With(last, outputs)));
}

}  // namespace doppio::importer
