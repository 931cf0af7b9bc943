// The arithmetic of the forks' BatchNorm, against plain loops in double precision.

#include "format/prototxt/fork_batch_norm.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "format/prototxt/net_definition.h"
#include "format/prototxt/prototxt.h"
#include "format/prototxt/solver_definition.h"
#include "support/compare.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"
#include "support/parse_net.h"

namespace doppio::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr int kSamples = 6;
constexpr int kChannels = 3;
constexpr int kPixels = 4;
constexpr double kFraction = 0.5;

struct Reference {
  Doubles y = Doubles(kSamples * kChannels * kPixels);
  Doubles dx = y;
  Doubles dgain = Doubles(kChannels);
  Doubles doffset = dgain;
  Doubles mean_sum = dgain;
  Doubles variance_sum = dgain;
  Doubles weight = Doubles(1);
};

Reference Compute(const TestNet& net, int group, const Floats& offset) {
  const Floats x = net.Get("x");
  const Floats dy = net.Get("probe_y:0");
  const Floats gain = net.Get("y:3");
  const int m = group * kPixels;
  Reference r;
  for (int first = 0; first < kSamples; first += group) {
    r.weight[0] = kFraction * r.weight[0] + 1;
    for (int c = 0; c < kChannels; ++c) {
      const auto at = [&](int i) {
        return ((first + i / kPixels) * kChannels + c) * kPixels + i % kPixels;
      };
      const auto average = [&](const auto& term) {
        double sum = 0;
        for (int i = 0; i < m; ++i) sum += term(at(i));
        return sum / m;
      };
      const double mean = average([&](int j) { return x[j]; });
      const double variance = average([&](int j) { return (x[j] - mean) * (x[j] - mean); });
      const double deviation = std::sqrt(variance + 1e-5);
      const auto normal = [&](int j) { return (x[j] - mean) / deviation; };
      const double mean_dy = average([&](int j) { return dy[j]; });
      const double mean_product = average([&](int j) { return dy[j] * normal(j); });
      for (int i = 0; i < m; ++i) {
        const int j = at(i);
        r.y[j] = gain[c] * normal(j) + offset[c];
        r.dx[j] = gain[c] / deviation * (dy[j] - mean_dy - normal(j) * mean_product);
      }
      r.dgain[c] += m * mean_product;
      r.doffset[c] += m * mean_dy;
      r.mean_sum[c] = kFraction * r.mean_sum[c] + mean;
      r.variance_sum[c] = kFraction * r.variance_sum[c] + variance * m / (m - 1);
    }
  }
  return r;
}

std::string Norm(const std::string& settings, const std::string& fields = "") {
  return Input("x", {kSamples, kChannels, 2, 2}) +
         Layer("BatchNorm", "x", "y", "batch_norm_param { " + settings + " } " + fields);
}

DOPPIO_DEVICE_SUITE(ForkBatchNorm);

TEST_P(ForkBatchNorm, WithAGainAndInGroupsMatchesLoops) {
  for (const int group : {kSamples, 2, 1}) {
    SCOPED_TRACE(group);
    TestNet net(kForceBackward + ("bn_stats_batch_size: " + std::to_string(group) + "\n") +
                    Norm("scale_bias: true moving_average_fraction: 0.5") + Probe("y"),
                GetParam(), {.keep = {"y"}});
    net.Set("y:0", Floats(kChannels));
    net.Set("y:1", Floats(kChannels));
    net.Set("y:2", {0});
    const Reference expected = Compute(net, group, net.Get("y:4"));
    RunResult result = net.Run();
    EXPECT_LT(RelativeError(result.outputs["y"], expected.y), 1e-5);
    EXPECT_LT(RelativeError(result.gradients["x"], expected.dx), 1e-4);
    EXPECT_LT(RelativeError(result.gradients["y:3"], expected.dgain), 1e-4);
    EXPECT_LT(RelativeError(result.gradients["y:4"], expected.doffset), 1e-4);
    net.Update({}, {});
    EXPECT_LT(RelativeError(net.Get("y:0"), expected.mean_sum), 1e-5);
    EXPECT_LT(RelativeError(net.Get("y:1"), expected.variance_sum), 1e-5);
    EXPECT_LT(RelativeError(net.Get("y:2"), expected.weight), 1e-6);
  }
}

TEST(ForkBatchNormSettings, GainFusesAsAScaleLayerDoes) {
  EXPECT_EQ(CompileText(Norm("scale_bias: true") + Relu("y") + Probe("y")).size(),
            CompileText(Norm("") + Layer("Scale", "y", "y", "scale_param { bias_term: true }") +
                        Relu("y") + Probe("y"))
                .size());
}

TEST(ForkBatchNormSettings, GroupsMustDivideATrainingBatch) {
  const std::string text = "bn_stats_batch_size: 4\n" + Norm("");
  ParameterTable table;
  EXPECT_THAT(
      ErrorOf([&] { BuildText(text, table); }),
      AllOf(StartsWith("net.prototxt:3: "), HasSubstr("is 4, but bottom \"x\" is 6x3x2x2")));
  BuildText(text, table, {.training = false});
}

TEST_P(ForkBatchNorm, UnderAnMklEngineWithoutAnOffsetMatchesLoops) {
  // An engine with a device, so that the probe's Scale does not take the gain.
  TestNet net(kForceBackward + Norm("bias_term: false", "engine: 'MKLDNN:CPU'") + Probe("y"),
              GetParam(), {.keep = {"y"}});
  const Reference expected = Compute(net, kSamples, Floats(kChannels));
  RunResult result = net.Run();
  EXPECT_LT(RelativeError(result.outputs["y"], expected.y), 1e-5);
  EXPECT_LT(RelativeError(result.gradients["x"], expected.dx), 1e-4);
  EXPECT_LT(RelativeError(result.gradients["y:3"], expected.dgain), 1e-4);
}

TEST(ForkBatchNormSettings, TheSolversEngineReplacesTheNets) {
  for (const bool is_mkl : {true, false}) {
    SolverDefinition definition;
    const std::string text =
        fmt::format("engine: '{}' test_iter: 1 net_param {{ engine: '{}' {} }}",
                    is_mkl ? "MKL2017" : "CAFFE", is_mkl ? "CAFFE" : "MKL2017", Norm(""));
    definition.origin = ParsePrototxt({"f", text}, definition.solver);
    for (const NetDefinition& net : {TrainNetOf(definition, {}, 0), TestNetsOf(definition)[0]}) {
      EXPECT_EQ(OwnsGain(net.net.layer(1).batch_norm_param()), is_mkl);
    }
  }
}

TEST(ForkBatchNormSettings, EnginesAndFillersGiveTheGainAndTheOffset) {
  const std::string mkl = "engine: 'MKL2017'\n";
  const std::string scale = Layer("Scale", "y", "z", "scale_param { bias_term: true }");
  const struct {
    const char* why;
    std::string text;
    const char* learnt;  // Each learnt blob, as LAYER:POSITION=VALUE.
  } kCases[] = {
      {"NVIDIA's defaults", Norm("scale_bias: true"), "y:3=1 y:4=0 "},
      {"its filler turns the gain on", Norm("scale_filler { value: 2 }"), "y:3=2 y:4=0 "},
      {"either does", Norm("bias_filler { value: 3 }") + scale, "y:3=1 y:4=3 z:0=1 z:1=0 "},
      {"its statistics are never learnt", Norm("scale_bias: true", "param { lr_mult: 1 }"),
       "y:3=1 y:4=0 "},
      {"a fourth param is the gain's",
       Norm("scale_bias: true", "param: [{}, {}, {}, { lr_mult: 0 }]"), "y:4=0 "},
      {"Intel's starts the Scale", Norm("filler { value: 0 }") + scale, "z:0=0 z:1=0 "},
      {"with both", Norm("filler { value: 2 } bias_filler { value: 3 }") + scale, "z:0=2 z:1=3 "},
      {"without a Scale the layer owns them", Norm("filler { value: 2 }"), "y:3=2 y:4=0 "},
      {"the net's MKL engine", mkl + Norm(""), "y:3=1 y:4=0 "},
      {"the layer's", Norm("", "engine: 'MKLDNN'"), "y:3=1 y:4=0 "},
      {"the block's", Norm("engine: MKL2017 eps: 0.1"), "y:3=1 y:4=0 "},
      {"the layer's replaces the net's", mkl + Norm("", "engine: 'CAFFE'"), ""},
      {"the block's replaces the layer's", Norm("engine: CAFFE", "engine: 'MKLDNN'"), ""},
      {"DEFAULT replaces nothing", mkl + Norm("engine: DEFAULT"), "y:3=1 y:4=0 "},
      {"NVIDIA's engine gives none", Norm("engine: CUDNN"), ""},
      {"no offset", mkl + Norm("bias_term: false"), "y:3=1 "},
      {"no gain", mkl + Norm("use_weight_bias: false filler { value: 2 }"), ""},
      {"Intel's default engine", Norm("use_weight_bias: true"), "y:3=1 y:4=0 "},
      {"its Caffe engine", Norm("use_weight_bias: true engine: CAFFE"), ""},
      {"a Scale holds the only gain", mkl + Norm("bias_filler { value: 3 }") + scale,
       "z:0=1 z:1=3 "},
      {"whose own fillers are not read",
       mkl + Norm("") +
           Layer("Scale", "y", "z",
                 "scale_param { bias_term: true filler { value: 2 } bias_filler { value: 3 } }"),
       "z:0=1 z:1=0 "},
      {"and which takes the fourth and fifth param",
       mkl +
           Norm("", "param: [{ lr_mult: 0 }, { lr_mult: 0 }, { lr_mult: 0 }, { lr_mult: 0 }, {}]") +
           scale,
       "z:1=0 "},
      {"an engine with a device merges nothing", "engine: 'MKLDNN:CPU'\n" + Norm("") + scale,
       "y:3=1 y:4=0 z:0=1 z:1=0 "},
  };
  for (const auto& [why, text, learnt] : kCases) {
    ParameterTable table;
    BuildText(text, table);
    std::string found;
    for (int i = 0; i < table.size(); ++i) {
      if (table[i].lr_mult == 0) continue;
      found += table[i].layer + ":" + std::to_string(table[i].position) + "=" +
               std::to_string(std::lround(table[i].filler.offset)) + " ";
    }
    EXPECT_EQ(found, learnt) << why;
  }
}

TEST(ForkBatchNormSettings, AMovedFillerKeepsItsPlaceAndTellsWhatItReplaces) {
  const std::string text =
      Norm("filler { type: 'gabor' }") + Layer("Scale", "y", "z", "scale_param { filler {} }");
  EXPECT_THAT(SelectLayers(ParseNet(text, "f"), {}).notices,
              ElementsAre(StartsWith("f:3: layer \"z\": scale_param.filler has no effect")));
  ParameterTable table;
  EXPECT_THAT(ErrorOf([&] { BuildText(text, table); }),
              AllOf(StartsWith("net.prototxt:2: "), HasSubstr("gabor filler belongs to Intel")));
}

}  // namespace
}  // namespace doppio::test
