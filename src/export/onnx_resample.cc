#include "export/onnx_resample.h"

#include <array>

namespace doppio {
namespace {

using ResampleKind = ops::Resample::Kind;

int64_t BorderAfter(const ops::Resample::Axis& axis) { return axis.to - axis.from - axis.offset; }

bool OnlyAddsBorders(const ops::Resample::Axis& axis) {
  return axis.offset >= 0 && BorderAfter(axis) >= 0 && !axis.reversed;
}

// Runtimes round positions in their own ways, but agree on this case.
bool RepeatsEachPixel(const ops::Resample& op, const ops::Resample::Axis& axis) {
  if (axis.to % axis.from != 0) return false;
  const ops::TapTable taps(op, axis);
  for (int64_t i = 0; i < axis.to; ++i) {
    if (taps.sources[i] != i / (axis.to / axis.from)) return false;
  }
  return true;
}

OnnxBuilder::Name EmitPad(const ops::Resample& op, const OnnxBuilder::Name& x, OnnxBuilder& onnx) {
  const OnnxBuilder::Name pads = onnx.Integers({0, 0, op.rows.offset, op.columns.offset, 0, 0,
                                                BorderAfter(op.rows), BorderAfter(op.columns)});
  if (op.kind == ResampleKind::kConstant) {
    return onnx.Emit("Pad", {x, pads, onnx.Scalar(op.constant)});
  }
  return onnx.Emit("Pad", {x, pads},
                   {{"mode", op.kind == ResampleKind::kReflect ? "reflect" : "edge"}});
}

OnnxBuilder::Name EmitResize(const OnnxBuilder::Name& x, float down, float across,
                             const OnnxBuilder::Attributes& attributes, OnnxBuilder& onnx) {
  const std::array<float, 4> scales = {1, 1, down, across};
  return onnx.Emit("Resize", {x, "", onnx.Floats({4}, scales)}, attributes);
}

OnnxBuilder::Name EmitLinearResize(const ops::Resample& op, const OnnxBuilder::Name& x,
                                   OnnxBuilder& onnx) {
  const bool aligned = op.kind == ResampleKind::kLinearAlignedCorners;
  const OnnxBuilder::Attributes attributes = {
      {"mode", "linear"},
      {"coordinate_transformation_mode", aligned ? "align_corners" : "half_pixel"}};
  if (op.rows.scale > 0) return EmitResize(x, op.rows.scale, op.columns.scale, attributes, onnx);
  // The sizes include the batch's, which is free.
  const OnnxBuilder::Name leading =
      onnx.Emit("Slice", {onnx.Emit("Shape", {x}), onnx.Integers({0}), onnx.Integers({2})});
  const OnnxBuilder::Name sizes =
      onnx.Emit("Concat", {leading, onnx.Integers({op.rows.to, op.columns.to})}, {{"axis", 0}});
  return onnx.Emit("Resize", {x, "", "", sizes}, attributes);
}

}  // namespace

OnnxBuilder::Name TranslateResample(const ops::Resample& op, const OnnxBuilder::Name& x,
                                    OnnxBuilder& onnx) {
  if (op.kind == ResampleKind::kLinear || op.kind == ResampleKind::kLinearAlignedCorners) {
    return EmitLinearResize(op, x, onnx);
  }
  if (op.kind != ResampleKind::kNearest) {
    if (OnlyAddsBorders(op.rows) && OnlyAddsBorders(op.columns)) return EmitPad(op, x, onnx);
  } else if (RepeatsEachPixel(op, op.rows) && RepeatsEachPixel(op, op.columns)) {
    const auto factor = [](const ops::Resample::Axis& axis) {
      return static_cast<float>(axis.to) / static_cast<float>(axis.from);
    };
    return EmitResize(x, factor(op.rows), factor(op.columns),
                      {{"mode", "nearest"},
                       {"coordinate_transformation_mode", "asymmetric"},
                       {"nearest_mode", "floor"}},
                      onnx);
  }
  OnnxBuilder::Name y = x;
  for (const int axis : {2, 3}) {
    const std::vector<int32_t> sources =
        ops::TapTable(op, axis == 2 ? op.rows : op.columns).sources;
    y = onnx.Emit("Gather", {y, onnx.Integers({sources.begin(), sources.end()})}, {{"axis", axis}});
  }
  return y;
}

}  // namespace doppio
