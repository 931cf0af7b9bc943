// The operators whose results are worked out while importing.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "format/onnx/operators.h"

namespace doppio::importer {
namespace {

// Takes the operands of one element. Those that the operator lacks are 0.
using Formula = double (*)(double, double, double);

double Truth(bool holds) { return holds ? 1 : 0; }

Formula FormulaOf(const Translator& t) {
  using D = double;
  static const std::map<std::string, Formula> kFormulas = {
      {"Add", [](D a, D b, D) { return a + b; }},
      {"Sub", [](D a, D b, D) { return a - b; }},
      {"Mul", [](D a, D b, D) { return a * b; }},
      {"Div", [](D a, D b, D) { return a / b; }},
      {"Mod", [](D a, D b, D) { return a - b * std::floor(a / b); }},
      {"Pow", [](D a, D b, D) { return std::pow(a, b); }},
      {"Max", [](D a, D b, D) { return std::max(a, b); }},
      {"Min", [](D a, D b, D) { return std::min(a, b); }},
      {"Clip", [](D a, D low, D high) { return std::min(std::max(a, low), high); }},
      {"Abs", [](D a, D, D) { return std::abs(a); }},
      {"Neg", [](D a, D, D) { return -a; }},
      {"Exp", [](D a, D, D) { return std::exp(a); }},
      {"Sqrt", [](D a, D, D) { return std::sqrt(a); }},
      {"Reciprocal", [](D a, D, D) { return 1 / a; }},
      {"Floor", [](D a, D, D) { return std::floor(a); }},
      {"Ceil", [](D a, D, D) { return std::ceil(a); }},
      {"Equal", [](D a, D b, D) { return Truth(a == b); }},
      {"Less", [](D a, D b, D) { return Truth(a < b); }},
      {"Greater", [](D a, D b, D) { return Truth(a > b); }},
      {"LessOrEqual", [](D a, D b, D) { return Truth(a <= b); }},
      {"GreaterOrEqual", [](D a, D b, D) { return Truth(a >= b); }},
      {"Not", [](D a, D, D) { return Truth(a == 0); }},
      {"And", [](D a, D b, D) { return Truth(a != 0 && b != 0); }},
      {"Or", [](D a, D b, D) { return Truth(a != 0 || b != 0); }},
      {"Where", [](D holds, D a, D b) { return holds != 0 ? a : b; }}};
  if (t.Int("fmod", 0) != 0) return [](D a, D b, D) { return std::fmod(a, b); };
  return kFormulas.at(t.op());
}

std::vector<Constant> OperandsOf(Translator& t) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const bool is_extreme = t.op() == "Max" || t.op() == "Min";
  if (is_extreme && t.node().input_size() != 2) throw t.Unsupported("it has other than two inputs");
  std::vector<Constant> operands = {t.ConstantAt(0), {{}, {0}}, {{}, {0}}};
  if (t.op() == "Clip") {
    operands[1].values = {t.Float("min", -kInfinity)};
    operands[2].values = {t.Float("max", kInfinity)};
  }
  for (const int input : {1, 2}) {
    if (t.Has(input)) operands[input] = t.ConstantAt(input);
  }
  return operands;
}

}  // namespace

Shape BroadcastShape(const Translator& t, const Shape& a, const Shape& b) {
  Ints dims = WithRank(a, b.rank()).dims();
  const Ints other = WithRank(b, a.rank()).dims();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) dims[axis] = other[axis];
    if (other[axis] == 1 || other[axis] == dims[axis]) continue;
    throw t.Invalid(fmt::format("{} and {} do not go together", a.ToString(), b.ToString()));
  }
  return Shape(dims);
}

Shape JoinedShape(Translator& t, int axis) {
  const Shape first = t.ShapeAt(0);
  int64_t extent = 0;
  for (int input = 0; input < t.node().input_size(); ++input) {
    const Shape part = t.ShapeAt(input);
    if (part.rank() != first.rank() || part.With(axis, first[axis]) != first) {
      throw t.Invalid(fmt::format("{} and {} do not join", first.ToString(), part.ToString()));
    }
    extent += part[axis];
  }
  return first.With(axis, extent);
}

bool CastsToIntegers(Translator& t) {
  const bool like_integers = t.op() == "CastLike" && t.IsConstant(1) && t.ConstantAt(1).is_integer;
  return like_integers || !IsRealType(t.Int("to", onnx::FLOAT32));
}

void FoldConstant(Translator& t) {
  if (t.node().attribute_size() != 1) throw t.Invalid("it needs exactly one value");
  const onnx::Attribute& value = t.node().attribute(0);
  Constant constant{{value.floats_size()}, {value.floats().begin(), value.floats().end()}};
  if (value.name() == "value") constant = t.file().Read(value.t());
  if (value.name() == "value_float") constant = {{}, {value.f()}};
  if (value.name() == "value_int") constant = {{}, {static_cast<double>(value.i())}, true};
  if (value.name() == "value_ints") constant = Constant::Of(t.List("value_ints"));
  t.Afford(constant.shape);
  t.Set(std::move(constant));
}

void FoldShape(Translator& t) {
  const Shape shape = t.ShapeAt(0);
  if (t.op() == "Size") {
    t.Set(Constant{{}, {static_cast<double>(shape.Count())}, /*is_integer=*/true});
    return;
  }
  const auto place = [&](int64_t axis) {
    return static_cast<int>(
        std::clamp<int64_t>(axis < 0 ? axis + shape.rank() : axis, 0, shape.rank()));
  };
  const int start = place(t.Int("start", 0));
  t.Set(Constant::Of(shape.Axes(start, std::max(start, place(t.Int("end", shape.rank())))).dims()));
}

void FoldFilled(Translator& t) {
  const onnx::Attribute* given = FindAttribute(t.node(), "value");
  const Constant value = given != nullptr ? t.file().Read(given->t()) : Constant{{}, {0}};
  if (value.values.size() != 1) throw t.Invalid("its value is not one number");
  const Shape shape = t.Afford(Shape(t.ConstantAt(0).Integers()));
  t.Set(Constant{shape, std::vector(shape.Count(), value.values[0]), value.is_integer});
}

void FoldRange(Translator& t) {
  const double start = t.ScalarAt(0);
  const double step = t.ScalarAt(2);
  const Constant count{{1}, {std::max(std::ceil((t.ScalarAt(1) - start) / step), 0.0)}};
  Constant range{t.Afford(Shape(count.Integers())), {}, t.ConstantAt(0).is_integer};
  for (int64_t i = 0; i < range.shape[0]; ++i) {
    range.values.push_back(start + static_cast<double>(i) * step);
  }
  t.Set(std::move(range));
}

void FoldCast(Translator& t) {
  Constant result = t.ConstantAt(0);
  t.Afford(result.shape);
  const int64_t type = t.Int("to", onnx::FLOAT32);
  result.is_integer = CastsToIntegers(t);
  if (result.is_integer) {
    for (double& value : result.values) {
      value = type == onnx::BOOL ? Truth(value != 0) : std::trunc(value);
    }
  }
  t.Set(std::move(result));
}

void FoldElementwise(Translator& t) {
  const Formula formula = FormulaOf(t);
  std::vector<Constant> operands = OperandsOf(t);
  Shape shape;
  for (const Constant& operand : operands) shape = BroadcastShape(t, shape, operand.shape);
  t.Afford(shape);
  for (Constant& operand : operands) operand = operand.Expanded(shape);
  Constant result = operands[t.op() == "Where" ? 1 : 0];
  for (size_t i = 0; i < result.values.size(); ++i) {
    const double value =
        formula(operands[0].values[i], operands[1].values[i], operands[2].values[i]);
    // Sizes are often computed in float32, and then rounded down.
    result.values[i] = result.is_integer ? std::trunc(value) : static_cast<float>(value);
  }
  t.Set(std::move(result));
}

void FoldProduct(Translator& t) {
  const Constant& x = t.ConstantAt(0);
  if (x.shape.rank() != 1 || t.Int("noop_with_empty_axes", 0) != 0) {
    throw t.Unsupported("it is not the product of a list");
  }
  t.Afford(x.shape);
  const double product = std::reduce(x.values.begin(), x.values.end(), 1.0, std::multiplies());
  t.Set(Constant{t.Int("keepdims", 1) != 0 ? Shape{1} : Shape{}, {product}, x.is_integer});
}

void FoldGather(Translator& t) {
  const Constant& x = t.ConstantAt(0);
  const Constant& indices = t.ConstantAt(1);
  const int rank = x.shape.rank();
  const int axis = t.Axis(t.Int("axis", 0), rank);
  const int64_t extent = x.shape[axis];
  const int64_t inner = x.shape.CountFrom(axis + 1);
  const Shape shape =
      x.shape.Axes(0, axis).Append(indices.shape).Append(x.shape.Axes(axis + 1, rank));
  Constant result{t.Afford(shape), {}, x.is_integer};
  const Ints picks = indices.Integers();
  for (int64_t outer = 0; std::ssize(result.values) < shape.Count(); ++outer) {
    for (const int64_t pick : picks) {
      if (pick < -extent || pick >= extent) {
        throw t.Invalid(fmt::format("there is no index {} among {}", pick, extent));
      }
      const auto begin = x.values.begin() + (outer * extent + (pick + extent) % extent) * inner;
      result.values.insert(result.values.end(), begin, begin + inner);
    }
  }
  t.Set(std::move(result));
}

void FoldConcat(Translator& t) {
  const int axis = t.Axis(t.Int("axis", 0), t.ShapeAt(0).rank());
  Constant result{t.Afford(JoinedShape(t, axis)), {}, t.ConstantAt(0).is_integer};
  std::vector<const Constant*> parts;
  for (int input = 0; input < t.node().input_size(); ++input) {
    const Constant& part = t.ConstantAt(input);
    if (!part.values.empty()) parts.push_back(&part);
  }
  for (int64_t outer = 0; std::ssize(result.values) < result.shape.Count(); ++outer) {
    for (const Constant* part : parts) {
      const int64_t run = part->shape.CountFrom(axis);
      const auto begin = part->values.begin() + outer * run;
      result.values.insert(result.values.end(), begin, begin + run);
    }
  }
  t.Set(std::move(result));
}

}  // namespace doppio::importer
