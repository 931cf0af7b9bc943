// The ops that add shards and commit a step.

#include <gtest/gtest.h>

#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using Kind = UpdateRule::Kind;

// Returns what Caffe subtracts from a weight with gradient g and history h and k.
double Change(const UpdateRule& rule, double rate, double g, double& h, double& k) {
  const double mu = rule.momentum;
  const double q = rule.square_decay;
  const double before = h;
  switch (rule.kind) {
    case Kind::kSgd:
      h = mu * h + rate * g;
      return h;
    case Kind::kNesterov:
      h = mu * h + rate * g;
      return (1 + mu) * h - mu * before;
    case Kind::kAdaGrad:
      h += g * g;
      return rate * g / (std::sqrt(h) + rule.delta);
    case Kind::kRmsProp:
      h = q * h + (1 - q) * g * g;
      return rate * g / (std::sqrt(h) + rule.delta);
    case Kind::kAdaDelta:
      h = mu * h + (1 - mu) * g * g;
      g *= std::sqrt((k + rule.delta) / (h + rule.delta));
      k = mu * k + (1 - mu) * g * g;
      return rate * g;
    default:
      break;
  }
  h = mu * h + (1 - mu) * g;
  k = q * k + (1 - q) * g * g;
  return rate * h / (std::sqrt(k) + rule.delta);
}

// One parameter as the reference sees it.
struct Tracked {
  const char* name;
  double lr_mult;
  double decay_mult;
  Doubles weights, history, second_history;

  void Step(const UpdateRule& rule, double rate, const Floats& gradient, double scale) {
    history.resize(weights.size());
    second_history.resize(weights.size());
    for (size_t i = 0; i < weights.size(); ++i) {
      const double sign = weights[i] == 0 ? 0 : std::copysign(1, weights[i]);
      const double pull = rule.l1_decay ? sign : weights[i];
      const double g = scale * gradient[i] + rule.weight_decay * decay_mult * pull;
      weights[i] -= Change(rule, rate * lr_mult, g, history[i], second_history[i]);
    }
  }
};

DOPPIO_DEVICE_SUITE(Update);

TEST_P(Update, FollowsEachRule) {
  const struct {
    const char* why;
    UpdateRule rule;  // Kind, momentum, square decay, delta, weight decay, L1, clip.
  } kCases[] = {
      {"SGD", {Kind::kSgd, 0.9, 0, 0, 0.1}},
      {"L1 decay", {Kind::kSgd, 0.9, 0, 0, 0.1, true}},
      {"clipping, which spares the decay", {Kind::kSgd, 0.9, 0, 0, 0.1, false, 20}},
      {"a bound that is not reached", {Kind::kSgd, 0.9, 0, 0, 0.1, false, 1000}},
      {"Nesterov", {Kind::kNesterov, 0.8, 0, 0, 0.1}},
      {"AdaGrad", {Kind::kAdaGrad, 0, 0, 0.01, 0.1}},
      {"RMSProp", {Kind::kRmsProp, 0, 0.9, 0.01, 0.1}},
      {"AdaDelta", {Kind::kAdaDelta, 0.9, 0, 0.01, 0.1}},
      {"Adam", {Kind::kAdam, 0.8, 0.95, 0.01, 0.1}},
  };
  for (const auto& [why, rule] : kCases) {
    SCOPED_TRACE(why);
    // Enough weights for threads to share, and no multiple of a vector.
    TestNet net(
        Input("x", {1, 1001}) +
            Dense("x", "y", 35, "loss_weight: 1 param {} param { lr_mult: 2 decay_mult: 3 }"),
        GetParam());
    std::vector<Tracked> parameters = {{"y:0", 1, 1}, {"y:1", 2, 3}};
    for (Tracked& p : parameters) {
      Floats weights = net.Get(p.name);
      weights[0] = 0;  // It has no sign for L1.
      net.Set(p.name, weights);
      p.weights.assign(weights.begin(), weights.end());
    }
    for (const int step : {0, 1}) {
      Tensors gradients;
      double squares = 0;
      for (const Tracked& p : parameters) {
        gradients[p.name] = RandomFloats(std::ssize(p.weights), RandomStream(step).Fork(p.name));
        net.Write(Space::kGradients, net.RangeOf(p.name), gradients[p.name]);
        for (const double g : gradients[p.name]) squares += g * g;
      }
      const double norm = std::sqrt(squares);
      EXPECT_NEAR(net.Update(rule, {.shards = 4, .rate = 0.125}), norm, 1e-5 * norm);
      const double clip = rule.clip_norm < 0 ? 1 : std::min(1.0, rule.clip_norm / norm);
      for (Tracked& p : parameters) p.Step(rule, 0.125, gradients[p.name], clip / 4);
    }
    for (const Tracked& p : parameters) {
      EXPECT_LT(RelativeError(net.Get(p.name), p.weights), 1e-5) << p.name;
      EXPECT_LT(RelativeError(net.Read(Space::kHistory, net.RangeOf(p.name)), p.history), 1e-5);
    }
  }
}

std::string NetWithRunningSums() {
  return Input("x", {4, 5}) +
         Layer("BatchNorm", "x", "n", "batch_norm_param { moving_average_fraction: 0.5 }") +
         Dense("n", "y", 7) + Probe("y");
}

TEST_P(Update, ChangesNothingUnlessAllIsFinite) {
  TestNet net(NetWithRunningSums(), GetParam());
  const UpdateRule rule{.momentum = 0.9, .weight_decay = 0.1};
  const Floats before = net.Read(Space::kParameters, net.whole());
  // The loss, the running sums and the gradients.
  ASSERT_EQ(net.plan().contributions.size(), 6);
  for (const Contribution& contribution : net.plan().contributions) {
    for (const float bad : {NAN, INFINITY}) {
      net.Run();
      net.Write(Space::kGradients, {contribution.range.end() - 1, 1}, Floats{bad});
      EXPECT_TRUE(std::isnan(net.Update(rule, {.rate = 1})));
      EXPECT_EQ(net.Read(Space::kParameters, net.whole()), before);
      EXPECT_EQ(net.Read(Space::kHistory, net.whole()), Floats(before.size()));
    }
  }
  net.Run();
  EXPECT_GT(net.Update(rule, {.rate = 1}), 0);
  EXPECT_NE(net.Read(Space::kParameters, net.whole()), before);
}

TEST_P(Update, AddsShardsAndTakesTheirStatisticsInOrder) {
  TestNet sum(NetWithRunningSums(), GetParam(), {.adds_shards = true, .bucket_bytes = 40});
  TestNet single(NetWithRunningSums(), PlainCpu());
  Doubles gradient(35);
  for (const int shard : {0, 1, 2}) {
    const Floats x = RandomFloats(20, RandomStream(shard));
    sum.Set("x", x);
    sum.Run({.shard = shard, .shards = 3, .first_on_rank = shard == 0, .last_on_rank = shard == 2});
    single.Set("x", x);
    const Floats term = single.Run().gradients.at("y:0");
    for (size_t i = 0; i < term.size(); ++i) gradient[i] += term[i];
    single.Update({}, {});
  }
  EXPECT_LT(RelativeError(sum.Read(Space::kGradients, sum.RangeOf("y:0")), gradient), 1e-5);
  const float weight = sum.Get("n:2")[0];
  sum.Update({}, {.shards = 3});
  EXPECT_FLOAT_EQ(sum.Get("n:2")[0], weight / 8 + 1.75F);
  for (const char* name : {"n:0", "n:1"}) {
    EXPECT_LT(RelativeError(sum.Get(name), single.Get(name)), 1e-5) << name;
  }
}

}  // namespace
}  // namespace doppio::test
