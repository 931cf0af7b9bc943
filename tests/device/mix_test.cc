// Soft targets, mixup, CutMix and stochastic depth, against their papers' formulas.

#include "device/mix.h"

#include <gmock/gmock.h>

#include <map>
#include <numbers>
#include <numeric>
#include <set>

#include "support/compare.h"
#include "support/expect_error.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

DOPPIO_DEVICE_SUITE(Mixing);

TEST_P(Mixing, SoftTargetsGiveTheCrossEntropy) {
  constexpr double kSmoothing = 0.25;
  // Two samples, or two pixels of one, with probabilities of 1/8, 2/8, 5/8 and of 1/2, 1/4, 1/4.
  const Doubles odds = {1, 2, 5, 2, 1, 1};
  const Doubles probabilities = {0.125, 0.25, 0.625, 0.5, 0.25, 0.25};
  const Doubles targets = {0.25, 0, 0.75, 0.25, 0.625, 0.125};
  for (const Shape& shape : {Shape{2, 3}, Shape{1, 3, 2}}) {
    TestNet net(
        kForceBackward + Input("x", shape) + Input("t", shape) +
            Layer("SoftmaxWithLoss", "x t", "loss", "loss_param { label_smoothing: 0.25 }") +
            Layer("Accuracy", "x t", "accuracy"),
        GetParam());
    Floats x(6);
    Floats t(6);
    Doubles dx(6);
    double loss = 0;
    for (int i = 0; i < 6; ++i) {
      const int at = shape.rank() == 2 ? i : i % 3 * 2 + i / 3;
      const double smoothed = (1 - kSmoothing) * targets[i] + kSmoothing / 3;
      x[at] = static_cast<float>(std::log(odds[i]));
      t[at] = static_cast<float>(targets[i]);
      dx[at] = (probabilities[i] - smoothed) / 2;
      loss -= smoothed * std::log(probabilities[i]) / 2;
    }
    net.Set("x", x);
    net.Set("t", t);
    const RunResult result = net.Run();
    EXPECT_NEAR(result.loss, loss, 1e-6);
    EXPECT_LT(RelativeError(result.gradients.at("x"), dx), 1e-6);
    EXPECT_FALSE(result.gradients.contains("t"));
    EXPECT_THAT(result.outputs.at("accuracy"), testing::ElementsAre(0.5F));

    net.Set("t", Floats(6, 85));  // A colour mask, perhaps.
    EXPECT_THAT(ErrorOf([&] { net.Run(); }), testing::HasSubstr("add up to 255"));
  }
}

// Sample n has label n, and the value n all over.
class NumberedBatch {
 public:
  static constexpr int64_t kHeight = 7;
  static constexpr int64_t kWidth = 9;
  static constexpr int64_t kSize = 2 * kHeight * kWidth;
  static constexpr int64_t kClasses = 24;

  // The layers read "p". A pooling changes no value, but brings the device's own layout.
  NumberedBatch(const DeviceConfig& config, int64_t samples, const std::string& layers, bool pools)
      : net_(Input("x", {samples, 2, kHeight, kWidth}) + Input("label", {samples}) +
                 (pools ? Pool("x", "p", "kernel_size: 1") : Layer("Split", "x", "p")) + layers,
             config) {
    Floats labels(samples);
    std::iota(labels.begin(), labels.end(), 0.0F);
    Floats x;
    for (const float label : labels) x.insert(x.end(), kSize, label);
    net_.Set("x", x);
    net_.Set("label", labels);
  }

  TestNet& net() { return net_; }

 private:
  TestNet net_;
};

std::string MixLayer(const std::string& fields) {
  return Layer("Mix", "p label", "y t", "mix_param { num_classes: 24 " + fields + " }");
}

// Whether the pixels of a plane that differ from `own` make up a box.
bool DiffersInABox(std::span<const float> plane, float own) {
  std::set<int64_t> rows;
  std::set<int64_t> columns;
  size_t pixels = 0;
  for (int64_t i = 0; i < std::ssize(plane); ++i) {
    if (plane[i] == own) continue;
    rows.insert(i / NumberedBatch::kWidth);
    columns.insert(i % NumberedBatch::kWidth);
    ++pixels;
  }
  const auto span = [](const std::set<int64_t>& set) { return *set.rbegin() - *set.begin() + 1; };
  return pixels == 0 || static_cast<int64_t>(pixels) == span(rows) * span(columns);
}

TEST_P(Mixing, TargetsAreEachSamplesShareOfTheImage) {
  using Batch = NumberedBatch;
  for (const bool pools : {false, true}) {
    Batch batch(GetParam(), Batch::kClasses,
                MixLayer("mixup_alpha: 2 cutmix_alpha: 2 probability: 0.75"), pools);
    const Tensors outputs = batch.net().Run({.seed = 1}).outputs;
    std::map<std::string, int> methods;
    for (int64_t n = 0; n < Batch::kClasses; ++n) {
      const int64_t partner = (n + Batch::kClasses - 1) % Batch::kClasses;
      const auto y = std::span(outputs.at("y")).subspan(n * Batch::kSize, Batch::kSize);
      const auto t = std::span(outputs.at("t")).subspan(n * Batch::kClasses, Batch::kClasses);
      EXPECT_NEAR(t[n] + t[partner], 1, 1e-6);
      EXPECT_NEAR(std::reduce(t.begin(), t.end()), 1, 1e-6);
      EXPECT_NEAR(std::reduce(y.begin(), y.end(), 0.0) / Batch::kSize,
                  t[n] * n + t[partner] * partner, 1e-5);
      const auto plane = y.first(Batch::kSize / 2);
      EXPECT_TRUE(std::ranges::equal(plane, y.last(plane.size())));
      EXPECT_TRUE(DiffersInABox(plane, static_cast<float>(n)));
      const bool is_flat = std::ranges::count(y, y[0]) == Batch::kSize;
      ++methods[t[n] == 1 ? "none" : is_flat ? "mixup" : "cutmix"];
    }
    EXPECT_EQ(methods.size(), 3U);
  }
}

TEST_P(Mixing, DrawsDependOnlyOnSeedAndPosition) {
  // Each sample's weight for its own label.
  const auto shares = [](const DeviceConfig& config, int64_t samples, const StepState& state) {
    NumberedBatch batch(config, samples, MixLayer("mixup_alpha: 1 cutmix_alpha: 1"), true);
    const Floats targets = batch.net().Run(state).outputs.at("t");
    Floats own;
    for (int64_t n = 0; n < samples; ++n) own.push_back(targets[n * NumberedBatch::kClasses + n]);
    return own;
  };
  const Floats whole = shares(GetParam(), 8, {.seed = 1});
  EXPECT_LT(RelativeError(whole, shares(PlainCpu(), 8, {.seed = 1})), 1e-5);
  EXPECT_NE(whole, shares(GetParam(), 8, {.seed = 2}));
  EXPECT_EQ(Floats(whole.begin() + 4, whole.end()),
            shares(GetParam(), 4, {.seed = 1, .serial = 1}));
}

TEST_P(Mixing, RefusesALabelOutsideItsClasses) {
  NumberedBatch batch(GetParam(), 2, MixLayer("mixup_alpha: 1"), false);
  batch.net().Set("label", {0, 24});
  EXPECT_THAT(ErrorOf([&] { batch.net().Run(); }),
              testing::HasSubstr("label 24 is outside the range 0 to 23"));
}

TEST(MixDraws, FollowTheBetaDistribution) {
  constexpr int kDraws = 20000;
  const auto draws_of = [](float alpha) {
    Floats draws;
    for (int i = 0; i < kDraws; ++i) draws.push_back(BetaVariate(RandomStream(i), alpha));
    std::ranges::sort(draws);
    return draws;
  };
  const std::map<float, double (*)(double)> distributions = {
      {0.5F, [](double x) { return 2 * std::asin(std::sqrt(x)) / std::numbers::pi; }},
      {1.0F, [](double x) { return x; }},
      {2.0F, [](double x) { return x * x * (3 - 2 * x); }},
  };
  for (const auto& [alpha, share_below] : distributions) {
    const Floats draws = draws_of(alpha);
    double gap = 0;
    for (int i = 0; i < kDraws; ++i) {
      gap = std::max(gap, std::abs(share_below(draws[i]) - (i + 0.5) / kDraws));
    }
    EXPECT_LT(gap, 1.95 / std::sqrt(kDraws)) << alpha;  // Kolmogorov's bound, at 0.1%.
  }
  for (const float alpha : {0.001F, 0.2F, 1000.0F}) {
    double variance = 0;
    for (const float draw : draws_of(alpha)) variance += std::pow(draw - 0.5, 2) / kDraws;
    EXPECT_NEAR(variance * (8 * alpha + 4), 1, 0.04) << alpha;
  }
}

TEST_P(Mixing, StochasticDepthDropsWholeSamplesByPosition) {
  const auto factors = [](int64_t samples, const StepState& state, bool training = true) {
    TestNet net(Input("x", {samples, 3, 2, 1}) + Pool("x", "p", "kernel_size: 1") +
                    Layer("StochasticDepth", "p", "y", "dropout_param { dropout_ratio: 0.75 }"),
                GetParam(), {.training = training});
    net.Set("x", Floats(samples * 6, 1));
    const Floats y = net.Run(state).outputs.at("y");
    Floats firsts;
    for (auto sample = y.begin(); sample != y.end(); sample += 6) {
      EXPECT_EQ(std::count(sample, sample + 6, *sample), 6);
      firsts.push_back(*sample);
    }
    return firsts;
  };
  const Floats y = factors(1200, {.seed = 1});
  const auto kept = std::ranges::count(y, 4.0F);
  EXPECT_EQ(kept + std::ranges::count(y, 0.0F), 1200);
  EXPECT_NEAR(kept, 300, 60);  // Four deviations.
  EXPECT_EQ(Floats(y.begin() + 600, y.end()), factors(600, {.seed = 1, .serial = 1}));
  EXPECT_EQ(factors(9, {.seed = 1}, /*training=*/false), Floats(9, 1));
}

}  // namespace
}  // namespace doppio::test
