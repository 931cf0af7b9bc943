// The operators that work element by element.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "format/onnx/operators.h"

namespace doppio::importer {
namespace {

constexpr float kNoBound = std::numeric_limits<float>::max();
constexpr float kSixth = 1.0F / 6;
constexpr const char* kProduct = "eltwise_param { operation: PROD }";
constexpr const char* kDifference = "eltwise_param { coeff: [1, -1] }";

// Computes (scale * x + shift) ^ power.
BlobId EmitPower(Translator& t, BlobId x, float scale, float shift, float power = 1,
                 const std::string& part = "") {
  std::string fields;
  if (power != 1) fields += fmt::format(" power: {}", power);
  if (scale != 1) fields += fmt::format(" scale: {}", scale);
  if (shift != 0) fields += fmt::format(" shift: {}", shift);
  return fields.empty() ? x : t.Emit({"Power", {x}, "power_param {" + fields + " }", part});
}

// Computes scale * x + shift, and keeps it within the bounds.
BlobId EmitClip(Translator& t, BlobId x, float low, float high, float scale = 1, float shift = 0) {
  const bool has_low = low > -kNoBound;
  const bool has_high = high < kNoBound;
  if (low > high) throw t.Unsupported("its lower bound is above its upper one");
  if (has_low && has_high && !t.stock_layers()) {
    return t.Emit({"Clip", {x}, fmt::format("clip_param {{ min: {} max: {} }}", low, high)});
  }
  // That is y + relu(low - y) - relu(y - high). With low = 0, the first two are relu(y).
  const BlobId y = EmitPower(t, x, scale, shift, 1, "linear");
  BlobId result = y;
  if (low == 0) {
    result = t.Emit({"ReLU", {y}, "", has_high ? "relu" : ""});
  } else if (has_low) {
    const BlobId lack = t.Emit({"ReLU", {EmitPower(t, y, -1, low, 1, "under")}, "", "lack"});
    result = t.Emit({"Eltwise", {y, lack}, "", has_high ? "raised" : ""});
  }
  if (!has_high) return result;
  const BlobId excess = t.Emit({"ReLU", {EmitPower(t, y, 1, -high, 1, "over")}, "", "excess"});
  return t.Emit({"Eltwise", {result, excess}, kDifference});
}

BlobId EmitHardSigmoid(Translator& t, BlobId x, float alpha, float beta) {
  if (t.stock_layers()) return EmitClip(t, x, 0, 1, alpha, beta);
  return t.Emit({"HardSigmoid",
                 {x},
                 fmt::format("hard_sigmoid_param {{ alpha: {} beta: {} }}", alpha, beta)});
}

BlobId EmitHardSwish(Translator& t, BlobId x) {
  if (!t.stock_layers()) return t.Emit({"HardSwish", {x}});
  return t.Emit({"Eltwise", {x, EmitHardSigmoid(t, x, kSixth, 0.5F)}, kProduct, "product"});
}

BlobId EmitSwish(Translator& t, BlobId x, float beta) {
  if (!t.stock_layers()) {
    return t.Emit({"Swish", {x}, beta == 1 ? "" : fmt::format("swish_param {{ beta: {} }}", beta)});
  }
  const BlobId gate = t.Emit({"Sigmoid", {EmitPower(t, x, beta, 0, 1, "linear")}, "", "gate"});
  return t.Emit({"Eltwise", {x, gate}, kProduct});
}

BlobId EmitDropout(Translator& t, BlobId x) {
  const float ratio = t.Has(1) ? static_cast<float>(t.ScalarAt(1)) : t.Float("ratio", 0.5F);
  if (ratio == 0) return x;
  return t.Emit({"Dropout", {x}, fmt::format("dropout_param {{ dropout_ratio: {} }}", ratio)});
}

BlobId EmitFunction(Translator& t, BlobId x) {
  // No layer has the type Erf. It must drop out of the net as a part of a GELU.
  static const std::map<std::string, std::string> kPlain = {
      {"Relu", "ReLU"}, {"Sigmoid", "Sigmoid"}, {"Tanh", "TanH"},     {"Abs", "AbsVal"},
      {"Exp", "Exp"},   {"Log", "Log"},         {"Softplus", "BNLL"}, {"Erf", "Erf"}};
  const std::string& op = t.op();
  if (kPlain.contains(op)) return t.Emit({kPlain.at(op), {x}});
  if (op == "Neg") return EmitPower(t, x, -1, 0);
  if (op == "Sqrt") return EmitPower(t, x, 1, 0, 0.5F);
  if (op == "Reciprocal") return EmitPower(t, x, 1, 0, -1);
  if (op == "Pow") return EmitPower(t, x, 1, 0, static_cast<float>(t.ScalarAt(1)));
  if (op == "HardSigmoid")
    return EmitHardSigmoid(t, x, t.Float("alpha", 0.2F), t.Float("beta", 0.5F));
  if (op == "HardSwish") return EmitHardSwish(t, x);
  if (op == "Swish") return EmitSwish(t, x, t.Float("alpha", 1));
  if (op == "Dropout") return EmitDropout(t, x);
  if (op == "Elu") {
    return t.Emit({"ELU", {x}, fmt::format("elu_param {{ alpha: {} }}", t.Float("alpha", 1))});
  }
  if (op == "LeakyRelu") {
    const float slope = t.Float("alpha", 0.01F);
    // BVLC Caffe's ReLU may work in place only while it keeps signs.
    if (slope < 0) throw t.Unsupported("its slope is negative");
    return t.Emit({"ReLU", {x}, fmt::format("relu_param {{ negative_slope: {} }}", slope)});
  }
  const bool by_tanh = t.Text("approximate", "none") == "tanh";
  return t.Emit({"GELU", {x}, by_tanh ? "gelu_param { tanh_approximation: true }" : ""});
}

bool IsNear(Translator& t, const std::string& name, double value) {
  return std::abs(t.ScalarOf(name).value_or(0) - value) < 1e-6;
}

// Returns the other operand of a node of that operator, if one of its operands is `value`.
std::string OperandBeside(Translator& t, const std::string& name, const char* op, double value) {
  const onnx::Node* node = t.Producer(name, op, 2);
  if (node == nullptr) return "";
  if (IsNear(t, node->input(1), value)) return node->input(0);
  return node->op_type() != "Div" && IsNear(t, node->input(0), value) ? node->input(1) : "";
}

// Whether `gate` is 1 + erf(x / sqrt(2)).
bool IsErfGate(Translator& t, const std::string& gate, const std::string& x) {
  const onnx::Node* erf = t.Producer(OperandBeside(t, gate, "Add", 1), "Erf");
  return erf != nullptr && !x.empty() &&
         (OperandBeside(t, erf->input(0), "Div", std::numbers::sqrt2) == x ||
          OperandBeside(t, erf->input(0), "Mul", 1 / std::numbers::sqrt2) == x);
}

// Returns x if a * b is GELU(x), with its three factors in any order, and else "".
std::string InputOfGelu(Translator& t, const std::string& a, const std::string& b) {
  if (IsErfGate(t, OperandBeside(t, b, "Mul", 0.5), a)) return a;
  if (std::string x = OperandBeside(t, a, "Mul", 0.5); IsErfGate(t, b, x)) return x;
  const onnx::Node* product = t.Producer(a, "Mul", 2);
  if (product == nullptr || !IsNear(t, b, 0.5)) return "";
  for (const int i : {0, 1}) {
    if (IsErfGate(t, product->input(1 - i), product->input(i))) return product->input(i);
  }
  return "";
}

// Recognises the activations that exporters write as x times a function of x.
bool TryGatedActivation(Translator& t, const std::string& a, const std::string& b) {
  const auto apply = [&](const std::string& x, const char* type) {
    const View view = t.ViewOf(x);
    t.Set(View{t.Emit({type, {view.blob}}), view.order});
    return true;
  };
  if (const std::string x = InputOfGelu(t, a, b); !x.empty()) return apply(x, "GELU");
  if (t.stock_layers()) return false;
  const onnx::Node* soft = t.Producer(b, "Sigmoid");
  if (soft != nullptr && soft->input(0) == a) return apply(a, "Swish");
  const onnx::Node* hard = t.Producer(b, "HardSigmoid");
  if (hard == nullptr || hard->input(0) != a) return false;
  const caffe::HardSigmoidParameter p =
      t.draft().producer(t.ViewOf(b).blob).settings.hard_sigmoid_param();
  return std::abs(p.alpha() - kSixth) < 1e-6F && p.beta() == 0.5F && apply(a, "HardSwish");
}

// Multiplies by the constant, or adds it. Requires: it has the blob's rank, and broadcasts to it.
BlobId ApplyConstant(Translator& t, BlobId x, const Constant& c, bool multiplies, bool learns,
                     const std::string& name) {
  if (c.values.size() == 1) {
    const auto value = static_cast<float>(c.values[0]);
    return EmitPower(t, x, multiplies ? value : 1, multiplies ? 0 : value);
  }
  if (c.shape[0] != 1) throw t.Unsupported("it has a constant for each sample of the batch");
  int begin = 1;
  int end = c.shape.rank();
  while (c.shape[begin] == 1) ++begin;
  while (c.shape[end - 1] == 1) --end;
  const Shape operand = t.Afford(t.shape(x).Axes(begin, end));
  const Shape padded = operand.Append(c.shape.Axes(end, c.shape.rank()));
  const std::string settings = fmt::format("{}_param {{ axis: {} num_axes: {} }}",
                                           multiplies ? "scale" : "bias", begin, end - begin);
  return t.Emit({.type = multiplies ? "Scale" : "Bias",
                 .bottoms = {x},
                 .settings = settings,
                 .weights = {c.Expanded(WithRank(padded, c.shape.rank())).ToBlob(operand)},
                 .frozen = !learns,
                 .name = name});
}

View CombineWithConstant(Translator& t, int constant_at) {
  View x = t.ViewAt(1 - constant_at);
  Constant c = t.ConstantAt(constant_at);
  const Shape result = BroadcastShape(t, t.shape(x), t.Afford(c.shape));
  if (result != t.shape(x)) x = {TileTo(t, t.Arrange(x), result), FirstAxes(result.rank())};
  c.shape = WithRank(c.shape, result.rank());
  c = c.Transposed(InverseOrder(x.order));
  const bool multiplies = t.op() == "Mul" || t.op() == "Div";
  const bool inverts = t.op() == "Sub" || t.op() == "Div";
  if (inverts && constant_at == 0) {
    x.blob = EmitPower(t, x.blob, multiplies ? 1 : -1, 0, multiplies ? -1 : 1, "inverse");
  } else if (inverts) {
    for (double& value : c.values) value = multiplies ? 1 / value : -value;
  }
  // What comes before all weights prepares the input, and is not to be learnt.
  const bool learns = !inverts && t.draft().is_learnt(x.blob);
  const std::string name = c.values.size() > 1 ? t.ModuleAt(constant_at) : "";
  return {ApplyConstant(t, x.blob, c, multiplies, learns, name), x.order};
}

// Returns how many leading axes `small` shares with `whole`, if all its others are 1, and else 0.
int SharedAxes(const Shape& small, const Shape& whole) {
  int axes = 0;
  while (axes < small.rank() && small[axes] == whole[axes]) ++axes;
  return small.CountFrom(axes) == 1 ? axes : 0;
}

View CombineBlobs(Translator& t, View a, View b) {
  if (a.order.size() != b.order.size() || t.shape(a)[0] != t.shape(b)[0]) {
    throw t.Unsupported("it broadcasts over the batch");
  }
  if (a.order != b.order) {
    const Ints plain = FirstAxes(t.shape(a).rank());
    a = {t.Arrange(a), plain};
    b = {t.Arrange(b), plain};
  }
  BlobId x = a.blob;
  BlobId y = b.blob;
  const Shape result = BroadcastShape(t, t.shape(x), t.shape(y));
  const bool multiplies = t.op() == "Mul" || t.op() == "Div";
  if (t.op() == "Div") y = EmitPower(t, y, 1, 0, -1, "inverse");
  if (t.op() == "Sub") {
    if (t.shape(x) == t.shape(y)) return {t.Emit({"Eltwise", {x, y}, kDifference}), a.order};
    y = EmitPower(t, y, -1, 0, 1, "inverse");
  }
  if (t.shape(x) != result) std::swap(x, y);
  x = TileTo(t, x, result);
  const int shared = SharedAxes(t.shape(y), result);
  if (shared == 0 || shared == result.rank()) {
    return {t.Emit({"Eltwise", {x, TileTo(t, y, result)}, multiplies ? kProduct : ""}), a.order};
  }
  return {t.Emit({multiplies ? "Scale" : "Bias",
                  {x, t.Reshape(y, result.Axes(0, shared))},
                  multiplies ? "scale_param { axis: 0 }" : "bias_param { axis: 0 }"}),
          a.order};
}

// Applies an Eltwise layer to all inputs.
BlobId CombineAll(Translator& t, const char* settings) {
  Shape result = t.ShapeAt(0);
  for (int i = 1; i < t.node().input_size(); ++i) result = BroadcastShape(t, result, t.ShapeAt(i));
  std::vector<BlobId> bottoms(t.node().input_size());
  for (int i = 0; i < t.node().input_size(); ++i) bottoms[i] = TileTo(t, t.BlobAt(i), result);
  return bottoms.size() == 1 ? bottoms[0] : t.Emit({"Eltwise", bottoms, settings});
}

}  // namespace

void ImportFunction(Translator& t) {
  const View x = t.ViewAt(0);
  t.Set(View{EmitFunction(t, x.blob), x.order});
}

void ImportPRelu(Translator& t) {
  const BlobId x = t.BlobAt(0);
  const Shape shape = t.shape(x);
  const Constant& slopes = t.ConstantAt(1);
  const bool is_shared = slopes.values.size() == 1;
  const Shape padded = WithRank(slopes.shape, shape.rank());
  if (shape.rank() < 2 ||
      (!is_shared && padded != Shape(Ints(shape.rank(), 1)).With(1, shape[1]))) {
    throw t.Unsupported("it has neither one slope nor one for each channel");
  }
  t.Set(t.Emit({.type = "PReLU",
                .bottoms = {x},
                .settings = is_shared ? "prelu_param { channel_shared: true }" : "",
                .weights = {slopes.ToBlob(is_shared ? Shape{} : Shape{shape[1]})},
                .name = t.ModuleAt(1)}));
}

void ImportClip(Translator& t) {
  const View x = t.ViewAt(0);
  const float low = t.Has(1) ? static_cast<float>(t.ScalarAt(1)) : t.Float("min", -kNoBound);
  const float high = t.Has(2) ? static_cast<float>(t.ScalarAt(2)) : t.Float("max", kNoBound);
  t.Set(View{EmitClip(t, x.blob, low, high), x.order});
}

void ImportExtreme(Translator& t) {
  const bool is_max = t.op() == "Max";
  if (t.node().input_size() == 2 && (t.IsConstant(0) || t.IsConstant(1))) {
    const View x = t.ViewAt(t.IsConstant(0) ? 1 : 0);
    const auto bound = static_cast<float>(t.ScalarAt(t.IsConstant(0) ? 0 : 1));
    t.Set(
        View{EmitClip(t, x.blob, is_max ? bound : -kNoBound, is_max ? kNoBound : bound), x.order});
    return;
  }
  if (!is_max) throw t.Unsupported("it takes the least of several blobs");
  t.Set(CombineAll(t, "eltwise_param { operation: MAX }"));
}

void ImportSum(Translator& t) { t.Set(CombineAll(t, "")); }

void ImportArithmetic(Translator& t) {
  const std::string& a = t.NameAt(0);
  const std::string& b = t.NameAt(1);
  if (t.op() == "Mul" && (TryGatedActivation(t, a, b) || TryGatedActivation(t, b, a))) return;
  if (t.op() == "Div" && TryLayerNorm(t)) return;
  if (t.IsConstant(0) || t.IsConstant(1)) {
    t.Set(CombineWithConstant(t, t.IsConstant(0) ? 0 : 1));
  } else {
    t.Set(CombineBlobs(t, t.ViewAt(0), t.ViewAt(1)));
  }
}

}  // namespace doppio::importer
