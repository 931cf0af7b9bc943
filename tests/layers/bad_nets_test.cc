// A mistake in a net gets a message, never a crash.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "check/check_syntax.h"
#include "format/prototxt/net_definition.h"
#include "format/prototxt/one_line_text.h"
#include "layers/layer_builder.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"
#include "support/parse_net.h"

namespace doppio::test {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr const char* k3x3 = "num_output: 2 kernel_size: 3 ";

// Three lines.
std::string Start() {
  return Input("x", {2, 4, 5, 6}) + Input("label", {2}) +
         Conv("x", "conv", k3x3, "param { name: 'w' lr_mult: 2 }");
}

TEST(BadNets, NameLineLayerCauseAndFix) {
  const auto on_x = [](const char* type, const char* fields) {
    return Layer(type, "x", "y", fields);
  };
  const auto conv = [](const std::string& settings, const char* fields = "") {
    return Conv("x", "y", k3x3 + settings, fields);
  };
  const auto data = [](const std::string& transform) {
    return Layer("Data", "", "y",
                 "data_param { source: 's' batch_size: 1 } transform_param { " + transform + " }");
  };
  const struct {
    std::string layer;
    const char* cause;
    const char* fix;
    int line = 4;
  } kCases[] = {
      {on_x("Relu", ""), "no layer type \"Relu\"", "ReLU"},
      {Layer("ReLU", "conw", "y"), "has a top \"conw\"", "conv"},
      {Layer("ReLU", "x x", "y"), "2 bottom(s) but takes 1", "remove a `bottom:`"},
      {Layer("Split", "x", "y conv"), "already has a top \"conv\"", "rename"},
      {on_x("ReLU", "loss_weight: [1, 2]"), "2 loss_weight value(s) for 1 top", "one for each top"},
      {on_x("ReLU", "param {}"), "only 0 blob(s)", "remove the extra"},
      {Input("y", {2, 0}), "2x0 has an empty axis", "at least 1"},
      {Input("y", {1 << 20, 1 << 20}), "a blob of 1048576x1048576", "smaller"},
      {Conv("x", "y", "kernel_size: 3"), "num_output is missing", "1 or more"},
      {Conv("x", "y", "num_output: 2"), "kernel_size is missing", "kernel_size: 3"},
      {conv("\ngroup: 3"), "group 3 does not divide", "divides both", 5},
      {conv("\n\nstride: 0"), "stride is 0", "between 1 and", 6},
      {conv("dilation: 3"), "is 2x4x5x6, which is too small", "layer \"x\" (net.prototxt:1)"},
      {conv("kernel_h: 1"), "both kernel_size and kernel_h", "either"},
      {conv("stride_h: 1"), "only one of stride_h and stride_w", "give both"},
      {conv("axis: 0 pad: [1, 1]"), "2 values of pad for 3 spatial axes", "each spatial axis"},
      {on_x("Deconvolution", "convolution_param { num_output: 1 kernel_size: 1 pad: 3 }"),
       "leaves no output", "settings"},
      {Pool("x", "y m", "pool: AVE kernel_size: 2"), "only MAX pooling", "remove it"},
      {Pool("x", "y", "kernel_size: 2 ceil_mode: false round_mode: CEIL"), "disagree", "keep one"},
      {on_x("SPP", "spp_param { pyramid_height: 4000 }"), "bins a side", "settings"},
      {on_x("Clip", ""), "needs a min and a max", "min: 0 max: 6"},
      {on_x("Exp", "exp_param { base: 0 }"), "base is 0", "-1 for e"},
      {on_x("Permute", "permute_param { order: [1, 1] }"), "axis 1 twice", "once"},
      {on_x("ShuffleChannel", "shuffle_channel_param { group: 3 }"), "3 equal groups", "settings"},
      {on_x("Tile", ""), "tiles is missing", "1 or more"},
      {on_x("ArgMax", "argmax_param { axis: 1 top_k: 5 }"), "top_k is 5 for 4", "between 1 and 4"},
      {Layer("Crop", "conv x", "y"), "axis 2 is too short", "settings"},
      {Layer("LSTM", "x label", "y", "recurrent_param { num_output: 1 }"), "flags must be 2x4",
       "\"label\""},
      {Layer("InfogainLoss", "label label", "y", "infogain_loss_param { axis: 0 source: 'h' }"),
       "1 label(s) are needed", "settings"},
      {Layer("SigmoidCrossEntropyLoss", "x x", "y", "loss_param { label_smoothing: 0.1 }"),
       "only SoftmaxWithLoss", "remove"},
      {conv("weight_filler { type: 'xaver' }"), "no filler type \"xaver\"", "xavier"},
      {conv("weight_filler { type: 'uniform' min: 2 }"), "min above max", "swap"},
      {conv("", "param { name: 'w' lr_mult: 3 }"), "lr_mult 3 here but 2", "once"},
      {conv("", "blobs { data: 1 }"), "gives it 1 value(s)", "give every value"},
      {Dense("x", "y", 3, "param { name: 'w' }"), "3x120 here but 2x4x3x3", "same shape"},
      {Pool("x", "y", "kernel_size: 2 pad: 2"), "wholly in the padding", "smaller"},
      {Pool("x", "y", "kernel_size: 2 global_pooling: true"), "takes no kernel", "remove"},
      {Pool("label", "y", "kernel_size: 2"), "needs four axes", "\"label\" (net.prototxt:2)"},
      {on_x("LRN", "lrn_param { local_size: 4 }"), "local_size is 4", "odd"},
      {on_x("BatchNorm", "param { lr_mult: 1 }"), "running statistics", "Scale layer"},
      {on_x("Dropout", "dropout_param { dropout_ratio: nan }"), "dropout_ratio is nan", "below 1"},
      {on_x("Softmax", "softmax_param { axis: 4 }"), "axis is 4", "between -4 and 3"},
      {on_x("Scale", "scale_param { num_axes: 4 }"), "num_axes is 4", "between -1 and 3"},
      {on_x("Flatten", "flatten_param { axis: 2 end_axis: 1 }"), "comes before", "swap"},
      {on_x("Reshape", "reshape_param { shape { dim: [7, -1] } }"), "do not fill", "settings"},
      {Layer("Concat", "x conv", "y"), "differ only on axis 1", "\"conv\" (net.prototxt:3)"},
      {Layer("Eltwise", "x conv", "y"), "is 2x2x3x4, but", "\"conv\" (net.prototxt:3)"},
      {Layer("Eltwise", "x x", "y", "eltwise_param { coeff: 1 }"), "1 coeff(s)", "each bottom"},
      {Layer("Slice", "x", "y z", "slice_param { slice_point: 4 }"), "a top empty", "to 3"},
      {Layer("SoftmaxWithLoss", "x label", "y"), "60 label(s) are needed", "\"label\""},
      {Layer("EuclideanLoss", "x conv", "y"), "same number of values", "\"conv\""},
      {on_x("HardSigmoid", "hard_sigmoid_param { alpha: nan }"), "alpha is nan", "finite"},
      {on_x("Pad", "pad_param { top: 5 mode: REFLECT }"), "narrower than the image", "settings"},
      {on_x("Pad", "pad_param { left: 4294967295 }"), "4194304 pixels at most", "smaller"},
      {Layer("Pad", "label", "y"), "images have four axes", "settings"},
      {on_x("Resize", ""), "the new size is missing", "either scale"},
      {on_x("Resize", "resize_param { scale: 2 width: 3 }"), "more than once", "either scale"},
      {on_x("Resize", "resize_param { scale_h: 2 }"), "scale_w is 0", "above 0"},
      {on_x("Resize", "resize_param { scale: 0.1 }"), "leaves nothing", "settings"},
      {on_x("Resize", "resize_param { scale: 2 mode: NEAREST align_corners: true }"),
       "only mode LINEAR", "remove"},
      {on_x("LayerNorm", "layer_norm_param { num_axes: 4 }"), "num_axes is 4", "between 1 and 3"},
      {on_x("LayerNorm", "layer_norm_param { eps: -1 }"), "eps is -1", "1e-5"},
      {on_x("GroupNorm", ""), "32 equal groups", "settings"},
      {Layer("SoftmaxWithLoss", "x x", "y", "loss_param { ignore_label: 1 }"), "soft targets",
       "remove"},
      {Layer("Mix", "x label", "y t", "mix_param { num_classes: 3 }"), "neither",
       "mixup_alpha: 0.2"},
      {Layer("Mix", "x label", "y t", "phase: TEST mix_param { num_classes: 3 mixup_alpha: 1 }"),
       "only training", "phase: TRAIN"},
      {Layer("Views", "x", "y w"), "neither mirror nor a shift", "mirror: true"},
      {Layer("Views", "x", "y w", "phase: TEST views_param { shift { x: -6 } }"),
       "too small for a shift", "settings"},
      {Layer("MergeViews", "x label", "y"), "do not line up", "settings"},
      {data("crop_size: 7"), "the records are 3x6x7", "no larger"},
      {data("mean_value: [1, 2]"), "2 mean_value(s)", "each channel"},
  };
  for (const auto& c : kCases) {
    const std::string message = ErrorOf([&] { CompileText(Start() + c.layer); });
    const size_t fix = std::min(message.find("\n  fix: "), message.size());
    EXPECT_THAT(message,
                testing::StartsWith(fmt::format("net.prototxt:{}: error: layer \"y\" (", c.line)));
    EXPECT_THAT(message.substr(0, fix), testing::HasSubstr(c.cause));
    EXPECT_THAT(message.substr(fix), testing::HasSubstr(c.fix));
  }
}

// Sets one field of `message`, or of a block within it, to an awkward value.
void Mutate(Message& message, RandomStream random) {
  constexpr int64_t kIntegers[] = {0,  1,    2,     3,       4,         7,         -1,       -2,
                                   -5, 1000, 65537, 1 << 20, INT32_MAX, INT32_MIN, INT64_MAX};
  constexpr float kFloats[] = {0, -1, 1, 0.5, 1e-42, 3e38, NAN, INFINITY, -INFINITY};
  const int64_t integer = kIntegers[random.Below(0, std::size(kIntegers))];
  const auto* type = message.GetDescriptor();
  const FieldDescriptor* field =
      type->field(static_cast<int>(random.Below(1, type->field_count())));
  const auto& r = *message.GetReflection();
  const auto put = [&](auto add, auto set, auto value) {
    if (random.Below(2, 2) == 0) r.ClearField(&message, field);
    (r.*(field->is_repeated() ? add : set))(&message, field, value);
  };
  using R = google::protobuf::Reflection;
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      put(&R::AddInt32, &R::SetInt32, static_cast<int32_t>(integer));
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      put(&R::AddUInt32, &R::SetUInt32, static_cast<uint32_t>(integer));
      break;
    case FieldDescriptor::CPPTYPE_INT64:
      put(&R::AddInt64, &R::SetInt64, integer);
      break;
    case FieldDescriptor::CPPTYPE_FLOAT:
      put(&R::AddFloat, &R::SetFloat, kFloats[random.Below(0, std::size(kFloats))]);
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      put(&R::AddBool, &R::SetBool, integer % 2 == 0);
      break;
    case FieldDescriptor::CPPTYPE_ENUM:
      put(&R::AddEnum, &R::SetEnum,
          field->enum_type()->value(
              static_cast<int>(random.Below(0, field->enum_type()->value_count()))));
      break;
    case FieldDescriptor::CPPTYPE_MESSAGE:
      if (field->is_repeated() && r.FieldSize(message, field) == 0) r.AddMessage(&message, field);
      Mutate(field->is_repeated() ? *r.MutableRepeatedMessage(&message, field, 0)
                                  : *r.MutableMessage(&message, field),
             random.Fork(0));
      break;
    default:
      r.ClearField(&message, field);
      if (type == caffe::FillerParameter::descriptor()) {
        r.SetString(&message, field, integer % 2 == 0 ? "gaussian" : "gabor");
      }
  }
}

// Most often it changes the block that the layer reads.
void MutateLayer(caffe::LayerParameter& layer, RandomStream random) {
  std::vector<const FieldDescriptor*> fields;
  caffe::LayerParameter::GetReflection()->ListFields(layer, &fields);
  std::erase_if(fields, [](const auto* field) {
    return field->message_type() == nullptr || field->is_repeated();
  });
  if (fields.empty() || random.Below(0, 8) == 0) {
    Mutate(layer, random.Fork(0));
    return;
  }
  const FieldDescriptor* block = fields[random.Below(1, fields.size())];
  Mutate(*caffe::LayerParameter::GetReflection()->MutableMessage(&layer, block), random.Fork(0));
}

// Short nets, so that a later layer seldom rejects what an earlier one let through.
std::vector<std::string> SoundNets() {
  const std::string x = Input("x", {2, 4, 6, 6});
  const std::string labelled = x + Input("label", {2, 6, 6});
  return {
      x + Conv("x", "y", k3x3),
      x + Conv("x", "y", k3x3 + std::string("group: 2")) + Relu("y"),
      x + Pool("x", "y", "kernel_size: 3"),
      x + Dense("x", "y", 3),
      x + Layer("LRN", "x", "y", "lrn_param {}"),
      x + Layer("BatchNorm", "x", "y", "batch_norm_param {}") +
          Layer("Scale", "y", "y", "scale_param {}"),
      x + Layer("Bias", "x", "y", "bias_param {}") + Layer("Dropout", "y", "y", "dropout_param {}"),
      x + Layer("Slice", "x", "a b", "slice_param {}") +
          Layer("Concat", "a b", "y", "concat_param {}"),
      x + Layer("Eltwise", "x x", "y", "eltwise_param {}") +
          Layer("Flatten", "y", "y", "flatten_param {}"),
      x + Layer("Reshape", "x", "y", "reshape_param { shape { dim: [0, -1] } }"),
      labelled + Layer("SoftmaxWithLoss", "x label", "y", "softmax_param {} loss_param {}"),
      labelled + Layer("Accuracy", "x label", "y", "accuracy_param {}"),
      x + Layer("Deconvolution", "x", "y", "convolution_param { num_output: 2 kernel_size: 3 }"),
      x + Conv("x", "y", k3x3 + std::string("axis: 0 pad: 1")),
      x + Layer("Im2col", "x", "y", "convolution_param { kernel_size: 2 }"),
      x + Layer("SPP", "x", "y", "spp_param { pyramid_height: 2 }"),
      x + Layer("PReLU", "x", "y", "prelu_param {}") + Layer("MVN", "y", "y", "mvn_param {}") +
          Layer("Normalize", "y", "y", "norm_param {}") + Layer("Log", "y", "y", "log_param {}"),
      x + Layer("Permute", "x", "y", "permute_param {}") +
          Layer("ShuffleChannel", "y", "y", "shuffle_channel_param {}"),
      x + Layer("Tile", "x", "t", "tile_param { tiles: 2 }") +
          Layer("Crop", "t x", "y", "crop_param {}"),
      x + Layer("ArgMax", "x", "y", "argmax_param {}") +
          Layer("Reduction", "y", "y", "reduction_param {}"),
      x + Layer("Embed", "x", "y", "embed_param { input_dim: 3 num_output: 2 }"),
      x + Input("flags", {2, 4}) +
          Layer("LSTM", "x flags", "y", "recurrent_param { num_output: 2 }"),
      x + Layer("SigmoidCrossEntropyLoss", "x x", "y", "loss_param {}"),
      x + Layer("PriorBox", "x x", "y", "prior_box_param { min_size: 2 }"),
      x + Layer("ConvolutionDepthwise", "x", "y", "convolution_param { kernel_size: 3 }"),
      x + Layer("Pad", "x", "y", "pad_param { top: 1 }") +
          Layer("HardSigmoid", "y", "y", "hard_sigmoid_param {}"),
      x + Layer("Resize", "x", "y", "resize_param { scale: 2 }"),
      x + Layer("LayerNorm", "x", "y", "layer_norm_param {}") +
          Layer("GroupNorm", "y", "y", "group_norm_param { group: 2 }"),
      x + Input("label", {2}) +
          Layer("Mix", "x label", "y t", "mix_param { num_classes: 3 cutmix_alpha: 1 }"),
      x + Layer("Views", "x", "y w", "phase: TEST views_param { shift { x: 1 } }"),
      Layer("DummyData", "", "y", "dummy_data_param { shape { dim: [2, 3] } }"),
      Layer("Parameter", "", "y", "parameter_param { shape { dim: [2, 3] } }"),
      Layer("Data", "", "y", "data_param { source: 's' batch_size: 2 } transform_param {}"),
  };
}

TEST(BadNets, MutantsCompileOrThrowError) {
  const BuildOptions options{.open_source = StandInSources({3, 6, 7})};
  caffe::NetState state;
  state.set_phase(caffe::TRAIN);
  for (const std::string& text : SoundNets()) {
    const NetDefinition sound = ParseNet(
        kForceBackward + text + Layer("Split", "y", "loss", "loss_weight: 1"), "net.prototxt");
    int compiled = 0;
    int refused = 0;
    for (int seed = 0; seed < 400; ++seed) {
      const RandomStream random = RandomStream(seed).Fork(text);
      NetDefinition mutant = sound;
      for (int i = 0; i <= seed % 3; ++i) {
        const auto layer = static_cast<int>(random.Below(i, mutant.net.layer_size() - 1));
        MutateLayer(*mutant.net.mutable_layer(layer), random.Fork(i));
      }
      const DeviceConfig& config = seed % 4 == 0 ? PlainCpu() : TunedCpu();
      try {
        ParameterTable table;
        const BuiltNet net = BuildNet(SelectLayers(mutant, state), table, options);
        Compile(net.graph, table, config.make()->target(),
                {.backward = true, .optimize = config.optimize});
        ++compiled;
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), testing::StartsWith("net.prototxt"));
        ++refused;
      } catch (const std::exception& other) {
        ADD_FAILURE() << other.what() << "\n" << mutant.net.ShortDebugString();
      }
    }
    EXPECT_GE(compiled, 20) << text;
    EXPECT_GE(refused, 20) << text;
  }
}

// Returns the first problem of the net's TRAIN phase, or "".
std::string FirstProblem(const NetDefinition& net, const std::map<std::string, Shape>& shapes) {
  caffe::NetState state;
  state.set_phase(caffe::TRAIN);
  ParameterTable table;
  Problems problems;
  problems.Try([&] {
    BuildNet(SelectLayers(net, state), table,
             {.open_source = StandInSources({3, 6, 7}), .input_shapes = shapes});
  });
  return problems.empty() ? "" : problems.errors()[0].what();
}

// This fails for a builder that checks a setting only after it has asked for a shape.
TEST(BadNets, SyntaxRefusesJustWhatNoShapesWouldMend) {
  int refused = 0;
  for (const std::string& text : SoundNets()) {
    const NetDefinition sound = ParseNet(text, "net.prototxt");
    for (int seed = 0; seed < 200; ++seed) {
      const RandomStream random = RandomStream(seed).Fork(text);
      NetDefinition mutant = sound;
      caffe::LayerParameter& layer =
          *mutant.net.mutable_layer(static_cast<int>(random.Below(0, mutant.net.layer_size())));
      MutateLayer(layer, random.Fork(0));
      if (seed % 10 == 0) layer.add_param()->set_lr_mult(1);
      if (layer.type() == "Input" || !layer.include().empty() || !layer.exclude().empty()) continue;
      SCOPED_TRACE(OneLineText(mutant.net));
      const std::string problem = FirstProblem(mutant, {});
      const Problems found = CheckSyntax(mutant).problems;
      if (!found.empty()) {
        EXPECT_NE(problem, "") << found.errors()[0].what();
        ++refused;
      } else if (!problem.empty() && FirstProblem(mutant, {{"x", {3, 12, 9, 9}}}) == problem) {
        // These are about the number of axes, the records, the phase, or the limits on sizes.
        EXPECT_THAT(problem, testing::ContainsRegex(
                                 "spatial axes|the records are|needs a blob of|no meaning here|"
                                 "pixels at most|is scalar but|only training"));
      }
    }
  }
  EXPECT_GE(refused, 500);
}

bool host_builder_ran = false;
void BuildWatchedHost(const caffe::LayerParameter& /*layer*/, LayerBuilder& /*b*/) {
  host_builder_ran = true;
}

TEST(BadNets, SyntaxNeverCallsTheBuilderOfAHostLayer) {
  RegisterLayer({"WatchedHost", BuildWatchedHost, {"python_param"}, LayerFlags::kRunsOnHost});
  const std::string text =
      Layer("WatchedHost", "", "x") + Layer("WatchedHost", "x", "y", "param { lr_mult: 2 }");
  EXPECT_TRUE(CheckSyntax(ParseNet(text, "net.prototxt")).problems.empty());
  EXPECT_FALSE(host_builder_ran);
}

TEST(BadNets, SyntaxWantsOnlyTheNamesOfAPythonLayer) {
  const auto check = [](const std::string& names) {
    const std::string text = Layer("Python", "", "x", "python_param { " + names + " }");
    CheckSyntax(ParseNet(text, "net.prototxt")).problems.ThrowIfAny();
  };
  EXPECT_NO_THROW(check("module: 'absent' layer: 'Absent'"));
  EXPECT_THAT(ErrorOf([&] { check("module: 'absent'"); }), testing::HasSubstr("has no layer"));
  EXPECT_THAT(ErrorOf([&] { check("layer: 'Absent'"); }), testing::HasSubstr("has no module"));
}

}  // namespace
}  // namespace doppio::test
