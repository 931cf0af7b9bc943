#include "format/onnx/operators.h"

#include <map>
#include <string>

#include "base/text.h"

namespace doppio::importer {
namespace {

std::map<std::string, Operator> MakeOperators() {
  const struct {
    const char* names;
    Operator how;
  } rows[] = {
      {"Constant", {nullptr, FoldConstant, "value value_float value_floats value_int value_ints"}},
      {"Shape Size", {FoldShape, FoldShape, "start end"}},
      {"ConstantOfShape", {nullptr, FoldFilled, "value"}},
      {"Range", {nullptr, FoldRange}},
      {"Floor Ceil Equal Less Greater LessOrEqual GreaterOrEqual Not And Or Where",
       {nullptr, FoldElementwise}},
      {"Mod", {nullptr, FoldElementwise, "fmod"}},
      {"ReduceProd", {nullptr, FoldProduct, "axes keepdims noop_with_empty_axes"}},
      {"Identity", {ImportIdentity, ImportIdentity}},
      {"Cast CastLike", {ImportCast, FoldCast, "to saturate round_mode"}},
      {"Reshape Flatten Squeeze Unsqueeze", {ImportReshape, ImportReshape, "allowzero axis axes"}},
      {"Transpose", {ImportTranspose, ImportTranspose, "perm"}},
      {"Slice", {ImportSlice, ImportSlice, "starts ends axes"}},
      {"Expand", {ImportExpand, ImportExpand}},
      {"Gather", {ImportGather, FoldGather, "axis"}},
      {"Concat", {ImportConcat, FoldConcat, "axis"}},
      {"Split", {ImportSplit, nullptr, "axis split num_outputs"}},
      {"ReduceMean ReduceSum ReduceMax ReduceL2 GlobalAveragePool GlobalMaxPool",
       {ImportReduction, nullptr, "axes keepdims noop_with_empty_axes"}},
      {"Abs Neg Sqrt Reciprocal Pow Exp", {ImportFunction, FoldElementwise}},
      {"Relu Sigmoid Tanh Log Softplus HardSwish Erf", {ImportFunction}},
      {"LeakyRelu Elu Swish HardSigmoid", {ImportFunction, nullptr, "alpha beta"}},
      {"Gelu", {ImportFunction, nullptr, "approximate"}},
      {"Dropout", {ImportFunction, nullptr, "ratio seed"}},
      {"PRelu", {ImportPRelu}},
      {"Clip", {ImportClip, FoldElementwise, "min max"}},
      {"Max Min", {ImportExtreme, FoldElementwise}},
      {"Add Sub Mul Div", {ImportArithmetic, FoldElementwise}},
      {"Sum", {ImportSum}},
      {"Conv", {ImportConv, nullptr, "auto_pad dilations group kernel_shape pads strides"}},
      {"ConvTranspose",
       {ImportConvTranspose, nullptr,
        "auto_pad dilations group kernel_shape output_padding pads strides"}},
      {"Gemm MatMul", {ImportMatMul, nullptr, "alpha beta transA transB"}},
      {"MaxPool AveragePool",
       {ImportPool, nullptr,
        "auto_pad ceil_mode count_include_pad dilations kernel_shape pads storage_order strides"}},
      {"Pad", {ImportPad, nullptr, "mode pads value"}},
      {"Resize Upsample",
       {ImportResize, nullptr,
        "antialias coordinate_transformation_mode cubic_coeff_a exclude_outside "
        "extrapolation_value keep_aspect_ratio_policy mode nearest_mode"}},
      {"BatchNormalization", {ImportBatchNorm, nullptr, "epsilon momentum spatial training_mode"}},
      {"LayerNormalization", {ImportLayerNorm, nullptr, "axis epsilon stash_type"}},
      {"InstanceNormalization GroupNormalization",
       {ImportGroupNorm, nullptr, "epsilon num_groups stash_type"}},
      {"LRN", {ImportLrn, nullptr, "alpha beta bias size"}},
      {"Softmax LogSoftmax", {ImportSoftmax, nullptr, "axis"}},
  };
  std::map<std::string, Operator> operators;
  for (const auto& [names, how] : rows) {
    for (const std::string& name : Split(names, ' ')) operators[name] = how;
  }
  return operators;
}

}  // namespace

const Operator* FindOperator(const onnx::Node& node) {
  static const std::map<std::string, Operator> kOperators = MakeOperators();
  if (!node.domain().empty() && node.domain() != "ai.onnx") return nullptr;
  const auto found = kOperators.find(node.op_type());
  return found == kOperators.end() ? nullptr : &found->second;
}

}  // namespace doppio::importer
