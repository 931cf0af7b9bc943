#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "format/net_definition.h"
#include "format/old_layer_types.h"
#include "format/prototxt.h"
#include "support/expect_error.h"

namespace doppio {
namespace {

using test::ErrorOf;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

caffe::NetState StateOf(const std::string& text) {
  caffe::NetParameter net;
  ParsePrototxt({"state", "state {" + text + "}"}, net);
  return net.state();
}

TEST(NetUpgrade, RewritesDeprecatedForms) {
  const struct {
    const char* why;
    const char* before;
    const char* after;
  } kCases[] = {
      {"input_shape becomes a first layer",
       "layer { name: 'x' } input: 'a' input_shape { dim: 2 dim: 3 }",
       "layer { name: 'input' type: 'Input' top: 'a' input_param { shape { dim: [2, 3] } } }"
       "layer { name: 'x' }"},
      {"four input_dim for each input", "input: ['a', 'b'] input_dim: [1, 2, 3, 4, 5, 6, 7, 8]",
       "layer { name: 'input' type: 'Input' top: ['a', 'b']"
       "  input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } } }"},
      {"BatchNorm with three params",
       "layer { type: 'BatchNorm' param { name: 'm' } param { lr_mult: 2 } param {} }",
       "layer { type: 'BatchNorm' param { name: 'm' lr_mult: 0 decay_mult: 0 }"
       "  param { lr_mult: 0 decay_mult: 0 } param { lr_mult: 0 decay_mult: 0 } }"},
      {"but not with another number", "layer { type: 'BatchNorm' param { lr_mult: 2 } }",
       "layer { type: 'BatchNorm' param { lr_mult: 2 } }"},
  };
  for (const auto& [why, before, after] : kCases) {
    caffe::NetParameter expected;
    ParsePrototxt({"expected", after}, expected);
    EXPECT_EQ(ParseNet(before, "f").net.DebugString(), expected.DebugString()) << why;
  }
}

TEST(NetUpgrade, KeepsEachLayerWithItsLine) {
  const NetDefinition net = ParseNet("layer {}\ninput: 'a'\ninput_shape { dim: 1 }", "f");
  ASSERT_EQ(net.layer_origins.size(), 2);
  EXPECT_EQ(net.layer_origins[0].Where("input_param.shape"), "f:2");
  EXPECT_EQ(net.layer_origins[1].Where(), "f:1");
}

TEST(NetUpgrade, RefusesWhatItCannotHonour) {
  const struct {
    const char* why;
    const char* text;
    const char* says;
  } kCases[] = {
      {"an input without a shape", "\ninput: 'a'", "0 input_shape for 1 input"},
      {"a shape without an input", "layer {}\ninput_shape {}", "1 input_shape for 0 input"},
      {"three dims", "input: 'a'\ninput_dim: [1, 2, 3]", "3 input_dim for 1 input"},
      {"both forms", "input: 'a' input_shape {}\ninput_dim: [1, 2, 3, 4]", "both input_shape and"},
      {"V1", "\nlayers { type: RELU }", "upgrade_net_proto_text"},
      {"V0", "\nlayers { layer { type: 'conv' } }", "old `layers` syntax"},
      {"a mixture", "layer {}\nlayers {}", "`layer` blocks, as at f:1"},
      {"an old type in quotes", "layer {\ntype: 'SOFTMAX_LOSS' }", R"(type: "SoftmaxWithLoss")"},
  };
  for (const auto& row : kCases) {
    EXPECT_THAT(ErrorOf([&] { ParseNet(row.text, "f"); }),
                AllOf(StartsWith("f:2: error"), HasSubstr(row.says)))
        << row.why;
  }
}

TEST(CurrentLayerType, RespellsOnlyOldNames) {
  EXPECT_EQ(CurrentLayerType("SIGMOID_CROSS_ENTROPY_LOSS"), "SigmoidCrossEntropyLoss");
  EXPECT_EQ(CurrentLayerType("IM2COL"), "Im2col");
  EXPECT_EQ(CurrentLayerType("LRN"), "LRN");
  EXPECT_EQ(CurrentLayerType("ELU"), "ELU");
}

TEST(SelectLayers, FollowsTheRules) {
  const struct {
    const char* why;
    std::string rules;
    const char* state;
    bool kept;
  } kCases[] = {
      {"no rules", "", "phase: TEST", true},
      {"its own phase filters nothing", "phase: TRAIN", "phase: TEST", true},
      {"another phase", "include { phase: TRAIN }", "phase: TEST", false},
      {"any include is enough", "include { phase: TRAIN } include { stage: 'a' }", "stage: 'a'",
       true},
      {"a rule needs all its stages", "include { stage: ['a', 'b'] }", "stage: 'a'", false},
      {"one not_stage is too many", "include { not_stage: ['a', 'b'] }", "stage: 'b'", false},
      {"level bounds are inclusive", "include { min_level: 2 max_level: 2 }", "level: 2", true},
      {"below the level", "include { min_level: 2 }", "level: 1", false},
      {"above the level", "include { max_level: -1 }", "", false},
      {"any exclude drops it", "exclude { stage: 'a' } exclude { phase: TEST }", "phase: TEST",
       false},
      {"an exclude that matches in part", "exclude { stage: 'a' phase: TEST }", "phase: TEST",
       true},
  };
  for (const auto& [why, rules, state, kept] : kCases) {
    const NetDefinition net = ParseNet("layer {" + rules + "}", "f");
    EXPECT_EQ(SelectLayers(net, StateOf(state)).net.layer_size(), kept ? 1 : 0) << why;
  }
}

TEST(SelectLayers, GivesPhasesAndKeepsOrigins) {
  const NetDefinition net = SelectLayers(
      ParseNet("layer { include { phase: TRAIN } }\nlayer {}\nlayer { phase: TRAIN }", "f"),
      StateOf("phase: TEST level: 3"));
  ASSERT_EQ(net.net.layer_size(), 2);
  EXPECT_EQ(net.net.layer(0).phase(), caffe::TEST);
  EXPECT_EQ(net.net.layer(1).phase(), caffe::TRAIN);
  EXPECT_EQ(net.layer_origins[0].Where(), "f:2");
  EXPECT_EQ(net.net.state().level(), 3);
}

TEST(SelectLayers, RefusesIncludeWithExclude) {
  const NetDefinition net =
      ParseNet("layer { name: 'a' type: 'ReLU' include {}\nexclude {} }", "f");
  EXPECT_THAT(ErrorOf([&] { SelectLayers(net, {}); }),
              StartsWith(R"(f:2: error: layer "a" (ReLU): it has both include and exclude)"));
}

}  // namespace
}  // namespace doppio
