// LayerNorm and GroupNorm against their formula in double, and their gradients against the plain
// kernels.

#include <gmock/gmock.h>

#include <map>
#include <set>

#include "device/cpu/cpu_device.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

struct SampleNormCase {
  const char* why;
  const char* type;
  const char* fields;
  Shape shape;
  Extents sets;      // The elements along the middle share their statistics.
  Extents channels;  // The middle picks the gain and the offset.
};

Doubles NormalizedInDouble(const SampleNormCase& c, const Floats& x, const Floats& gain,
                           const Floats& offset) {
  std::map<std::pair<int64_t, int64_t>, std::vector<int64_t>> sets;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    sets[{i / c.sets.inner / c.sets.middle, i % c.sets.inner}].push_back(i);
  }
  Doubles y(x.size());
  for (const auto& [key, members] : sets) {
    const auto count = static_cast<double>(members.size());
    double mean = 0;
    double variance = 0;
    for (const int64_t i : members) mean += x[i] / count;
    for (const int64_t i : members) variance += std::pow(x[i] - mean, 2) / count;
    for (const int64_t i : members) {
      const int64_t channel = i / c.channels.inner % c.channels.middle;
      y[i] = (x[i] - mean) / std::sqrt(variance + 1e-5) * gain[channel] + offset[channel];
    }
  }
  return y;
}

std::vector<SampleNormCase> SampleNormCases() {
  return {
      {"the channels of each pixel", "LayerNorm", "", {2, 35, 3, 7}, {2, 35, 21}, {2, 35, 21}},
      {"the last axis",
       "LayerNorm",
       "layer_norm_param { axis: -1 }",
       {2, 3, 3, 16},
       {18, 16},
       {18, 16}},
      {"axes in the middle",
       "LayerNorm",
       "layer_norm_param { num_axes: 2 }",
       {2, 3, 2, 5},
       {2, 6, 5},
       {2, 6, 5}},
      {"whole samples, in several runs",
       "LayerNorm",
       "layer_norm_param { num_axes: -1 }",
       {2, 3, 41, 37},
       {2, 4551},
       {2, 4551}},
      {"groups thinner than a vector",
       "GroupNorm",
       "group_norm_param { group: 7 }",
       {4, 35, 3, 7},
       {28, 105},
       {4, 35, 21}},
      {"one sample, which threads share",
       "GroupNorm",
       "group_norm_param { group: 2 }",
       {1, 18, 31, 17},
       {2, 4743},
       {1, 18, 527}},
      {"no pixels", "GroupNorm", "group_norm_param { group: 2 }", {3, 10}, {6, 5}, {3, 10}},
  };
}

DOPPIO_DEVICE_SUITE(SampleNorms);

TEST_P(SampleNorms, MatchTheFormulaFarFromZero) {
  for (const SampleNormCase& c : SampleNormCases()) {
    TestNet net(Input("x", c.shape) + Layer(c.type, "x", "y", c.fields), GetParam());
    Floats x = net.Get("x");
    for (float& value : x) value += 100;  // Moments around 0 would lose most digits.
    net.Set("x", x);
    EXPECT_LT(RelativeError(net.Run().outputs.at("y"),
                            NormalizedInDouble(c, x, net.Get("y:0"), net.Get("y:1"))),
              1e-4)
        << c.why;
  }
}

void ExpectPlainGradients(const std::string& text, TestNet& net) {
  net.Run();  // A sum that does not start afresh would show only in the second run.
  const Tensors actual = net.Run().gradients;
  for (const auto& [name, values] : TestNet(text, PlainCpu()).Run().gradients) {
    EXPECT_LT(RelativeError(actual.at(name), values), 3e-5) << name << " of\n" << text;
  }
}

TEST_P(SampleNorms, HaveThePlainGradients) {
  std::vector<std::string> texts;
  for (const SampleNormCase& c : SampleNormCases()) {
    texts.push_back(kForceBackward + Input("x", c.shape) + Layer(c.type, "x", "y", c.fields));
  }
  const std::string x = Input("x", {2, 21, 3, 5});
  texts.push_back(kForceBackward + x + Pool("x", "p", "kernel_size: 1") +
                  Layer("Slice", "p", "a b", "slice_param { slice_point: 6 }") +
                  Layer("LayerNorm", "a", "c", "layer_norm_param { scale_bias: false }") +
                  Layer("GroupNorm", "b", "d", "group_norm_param { group: 3 scale_bias: false }") +
                  Layer("Concat", "d c", "y"));
  // The first layer of a net needs no gradient of its bottom.
  texts.push_back(x + Layer("LayerNorm", "x", "y"));
  texts.push_back(x + Layer("GroupNorm", "x", "y", "group_norm_param { group: 3 }"));
  for (const std::string& text : texts) {
    TestNet net(text + Probe("y"), GetParam());
    ExpectPlainGradients(text + Probe("y"), net);
  }
}

TEST(Slices, TakeSampleNormsAndResampling) {
  const std::string text =
      kForceBackward + Input("x", {6, 18, 15, 17}) + Pool("x", "p", "kernel_size: 1") +
      Layer("LayerNorm", "p", "a") + Layer("GELU", "a", "a") +
      Layer("Pad", "a", "b", "pad_param { top: 1 mode: EDGE }") +
      Layer("GroupNorm", "b", "y", "group_norm_param { group: 3 }") + Probe("y");
  for (const int threads : {1, 2, 3}) {
    SCOPED_TRACE(threads);
    const CpuOptions options{.threads = threads, .slice_bytes = 128 << 10};
    TestNet net(text, {"sliced", [&] { return MakeCpuDevice(options); }});
    std::multiset<std::string_view> sliced;
    for (const Plan::Loop& loop : net.plan().loops) {
      for (int i = loop.begin; i < loop.end; ++i) sliced.insert(net.plan().node(i).name());
    }
    for (const char* op : {"SampleNorm", "SampleNormGrad", "Resample"}) {
      EXPECT_EQ(sliced.count(op), 2U) << op;
    }
    ExpectPlainGradients(text, net);
  }
}

}  // namespace
}  // namespace doppio::test
