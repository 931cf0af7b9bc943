// The ops that add shards and commit a step.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/simd/dispatch.h"
#include "support/compare.h"
#include "support/net_harness.h"
#include "support/net_text.h"

namespace doppio::test {
namespace {

using Kind = UpdateRule::Kind;
using BlobRate = UpdateRule::BlobRate;

// Returns what Caffe subtracts from a weight with gradient g and history h and k, at step t >= 1.
// For AdamW and LAMB, that is without the decay.
double Change(const UpdateRule& rule, int t, double rate, double g, double& h, double& k) {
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
  const double mean = h / (1 - std::pow(mu, t));
  const double unbias = 1 - std::pow(q, t);
  if (rule.kind == Kind::kAdam)
    return rate * mean * std::sqrt(unbias) / (std::sqrt(k) + rule.delta);
  return rate * mean / (std::sqrt(k / unbias) + rule.delta);
}

// What the solver hands to the kernels at step t.
RuleCorrections Corrections(const UpdateRule& rule, int t, float momentum) {
  if (!HasMoments(rule.kind)) return {.momentum = momentum};
  const auto root = static_cast<float>(std::sqrt(1 - std::pow(rule.square_decay, t)));
  return {.moments = root / static_cast<float>(1 - std::pow(rule.momentum, t)),
          .delta = rule.kind == Kind::kAdam ? 1 : root};
}

double Norm(const Doubles& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

// One parameter as the reference sees it.
struct Tracked {
  const char* name;
  double lr_mult;
  double decay_mult;
  Doubles weights, history, second_history;

  double Rate(const UpdateRule& rule, double rate, const Doubles& gradient) const {
    if (rule.blob_rate == BlobRate::kLrMult || lr_mult == 0) return rate * lr_mult;
    const double w = Norm(weights);
    const double g = Norm(gradient);
    const bool is_zero = w == 0 || g == 0;
    if (rule.blob_rate == BlobRate::kLars) {
      return is_zero ? rate : rate * rule.trust * w / (g + rule.weight_decay * w);
    }
    const double local = is_zero ? 1 : rule.trust * w / g;
    return rule.blob_rate == BlobRate::kLarcClip ? std::min(rate, local) : rate * local;
  }

  void Step(const UpdateRule& rule, int t, double solver_rate, const Doubles& gradient) {
    history.resize(weights.size());
    second_history.resize(weights.size());
    const bool decoupled = rule.kind == Kind::kAdamW || rule.kind == Kind::kLamb;
    const double rate = Rate(rule, solver_rate, gradient);
    Doubles change(weights.size());
    for (size_t i = 0; i < weights.size(); ++i) {
      const double sign = weights[i] == 0 ? 0 : std::copysign(1, weights[i]);
      const double pull = rule.weight_decay * decay_mult * (rule.l1_decay ? sign : weights[i]);
      change[i] = decoupled
                      ? Change(rule, t, 1, gradient[i], history[i], second_history[i]) + pull
                      : Change(rule, t, rate, gradient[i] + pull, history[i], second_history[i]);
    }
    double factor = decoupled ? rate : 1;
    if (rule.kind == Kind::kLamb && Norm(weights) > 0 && Norm(change) > 0) {
      factor *= Norm(weights) / Norm(change);
    }
    for (size_t i = 0; i < weights.size(); ++i) weights[i] -= factor * change[i];
  }
};

// "y:0" has enough weights for threads to share, and no multiple of a vector. "z:0" is frozen, and
// no gradient reaches "idle".
std::string NetOfAllBlobs(int64_t inputs = 1001) {
  return Input("x", {1, inputs}) +
         Dense("x", "y", 35, "param {} param { lr_mult: 2 decay_mult: 3 }") +
         Dense("y", "z", 3, "loss_weight: 1 param { lr_mult: 0 }") + Dense("y", "idle", 2);
}

// Gives the parameters random gradients, and returns them.
Tensors WriteGradients(TestNet& net, const std::vector<const char*>& names, int step) {
  Tensors gradients;
  for (const char* name : names) {
    gradients[name] = RandomFloats(net.RangeOf(name).count, RandomStream(step).Fork(name));
    net.Write(Space::kGradients, net.RangeOf(name), gradients[name]);
  }
  return gradients;
}

UpdateRule Sgd(BlobRate blob_rate, float trust, float clip_norm = -1) {
  return {.momentum = 0.9,
          .weight_decay = 0.1,
          .clip_norm = clip_norm,
          .blob_rate = blob_rate,
          .trust = trust};
}

constexpr UpdateRule kLamb = {Kind::kLamb, 0.8, 0.95, 0.01, 0.1};

DOPPIO_DEVICE_SUITE(Update);

TEST_P(Update, FollowsEachRule) {
  const struct {
    const char* why;
    UpdateRule rule;  // Kind, momentum, square decay, delta, weight decay, L1, clip.
    float momentum_factor = 1;
  } kCases[] = {
      {"SGD", {Kind::kSgd, 0.9, 0, 0, 0.1}},
      {"a warm-up's momentum", {Kind::kSgd, 0.9, 0, 0, 0.1}, 1.5},
      {"L1 decay", {Kind::kSgd, 0.9, 0, 0, 0.1, true}},
      {"clipping, which spares the decay", {Kind::kSgd, 0.9, 0, 0, 0.1, false, 20}},
      {"a bound that is not reached", {Kind::kSgd, 0.9, 0, 0, 0.1, false, 1000}},
      {"Nesterov", {Kind::kNesterov, 0.8, 0, 0, 0.1}},
      {"AdaGrad", {Kind::kAdaGrad, 0, 0, 0.01, 0.1}},
      {"RMSProp", {Kind::kRmsProp, 0, 0.9, 0.01, 0.1}},
      {"AdaDelta", {Kind::kAdaDelta, 0.9, 0, 0.01, 0.1}},
      {"Adam", {Kind::kAdam, 0.8, 0.95, 0.01, 0.1}},
      {"AdamW", {Kind::kAdamW, 0.8, 0.95, 0.01, 0.1}},
      {"AdamW with L1 decay and clipping", {Kind::kAdamW, 0.8, 0.95, 0.01, 0.1, true, 20}},
      {"LAMB", kLamb},
      {"LAMB, where the idle blob has no direction", {Kind::kLamb, 0.8, 0.95, 0.01, 0}},
      {"LARS", Sgd(BlobRate::kLars, 0.5)},
      {"LARS measures the clipped gradient", Sgd(BlobRate::kLars, 0.5, 20)},
      {"LARC that scales", Sgd(BlobRate::kLarcScale, 0.5)},
      {"LARC that clips every rate", Sgd(BlobRate::kLarcClip, 0.01)},
      {"LARC whose bound is not reached", Sgd(BlobRate::kLarcClip, 100)},
  };
  for (const auto& [why, rule, momentum_factor] : kCases) {
    SCOPED_TRACE(why);
    TestNet net(NetOfAllBlobs(), GetParam());
    std::vector<Tracked> parameters = {
        {"y:0", 1, 1}, {"y:1", 2, 3}, {"z:0", 0, 1}, {"z:1", 1, 1}, {"idle:0", 1, 1}};
    net.Set("z:1", Floats(3));  // It starts without a norm.
    for (Tracked& p : parameters) {
      Floats weights = net.Get(p.name);
      weights[0] = 0;  // It has no sign for L1.
      net.Set(p.name, weights);
      p.weights.assign(weights.begin(), weights.end());
    }
    UpdateRule corrected = rule;
    corrected.momentum *= momentum_factor;
    for (const int t : {1, 2, 3}) {
      Tensors gradients = WriteGradients(net, {"y:0", "y:1", "z:1"}, t);
      Doubles all;
      for (const auto& [name, values] : gradients)
        all.insert(all.end(), values.begin(), values.end());
      const double norm = Norm(all);
      const StepState state{
          .shards = 4, .rate = 0.125, .corrections = Corrections(rule, t, momentum_factor)};
      EXPECT_NEAR(net.Update(rule, state), norm, 1e-5 * norm);
      const double clip = rule.clip_norm < 0 ? 1 : std::min(1.0, rule.clip_norm / norm);
      for (Tracked& p : parameters) {
        Doubles mean(p.weights.size());
        std::ranges::transform(gradients[p.name], mean.begin(),
                               [&](double g) { return g * clip / 4; });
        p.Step(corrected, t, 0.125, mean);
      }
    }
    for (const Tracked& p : parameters) {
      EXPECT_LT(RelativeError(net.Get(p.name), p.weights), 1e-5) << p.name;
      EXPECT_LT(RelativeError(net.Read(Space::kHistory, net.RangeOf(p.name)), p.history), 1e-5)
          << p.name;
    }
  }
}

TEST_P(Update, MeasuresABlobOfManyParts) {
  // On a GPU, "y:0" has more chunks than the block that sums them has threads.
  TestNet net(NetOfAllBlobs(8001), GetParam());
  const Floats weights = net.Get("y:0");
  Tracked p{"y:0", 1, 1, {weights.begin(), weights.end()}};
  const Floats gradient = WriteGradients(net, {p.name}, 0).at(p.name);
  net.Update(kLamb, {.rate = 0.5, .corrections = Corrections(kLamb, 1, 1)});
  p.Step(kLamb, 1, 0.5, {gradient.begin(), gradient.end()});
  EXPECT_LT(RelativeError(net.Get(p.name), p.weights), 1e-5);
}

// Each rank updates its own copy of the weights, from the same sums.
TEST(UpdateBits, DependOnNeitherThreadsNorInstructionSet) {
  const auto train = [](const UpdateRule& rule, const CpuOptions& options) {
    TestNet net(NetOfAllBlobs(), {.make = [=] { return MakeCpuDevice(options); }});
    Floats state;
    for (int step = 1; step <= 4; ++step) {
      WriteGradients(net, {"y:0", "y:1", "z:1"}, step);
      state.push_back(
          net.Update(rule, {.shards = 3, .rate = 0.1, .corrections = Corrections(rule, step, 1)}));
    }
    std::ranges::copy(net.Read(Space::kParameters, net.whole()), std::back_inserter(state));
    return state;
  };
  std::vector<UpdateRule> rules = {Sgd(BlobRate::kLars, 0.5, 20), Sgd(BlobRate::kLarcScale, 0.5)};
  for (const Kind kind : {Kind::kSgd, Kind::kNesterov, Kind::kAdaGrad, Kind::kRmsProp,
                          Kind::kAdaDelta, Kind::kAdam, Kind::kAdamW, Kind::kLamb}) {
    rules.push_back({kind, 0.8, 0.95, 0.01, 0.1, false, 20});
  }
  for (const UpdateRule& rule : rules) {
    const Floats expected = train(rule, {});
    int threads = 1;
    for (const simd::Kernels* kernels : simd::SupportedKernels()) {
      EXPECT_TRUE(train(rule, {.threads = ++threads, .vector_kernels = kernels}) == expected)
          << "rule " << &rule - rules.data() << " on " << kernels->name;
    }
  }
}

std::string NetWithRunningSums() {
  return Input("x", {4, 5}) +
         Layer("BatchNorm", "x", "n", "batch_norm_param { moving_average_fraction: 0.5 }") +
         Dense("n", "y", 7) + Probe("y");
}

TEST_P(Update, ChangesNothingUnlessAllIsFinite) {
  for (const UpdateRule& rule : {Sgd(BlobRate::kLrMult, 0), Sgd(BlobRate::kLars, 0.5), kLamb}) {
    TestNet net(NetWithRunningSums(), GetParam());
    const Floats before = net.Read(Space::kParameters, net.whole());
    const Range history = {0, HistoryDepth(rule.kind) * net.whole().count};
    // The loss, the running sums and the gradients.
    ASSERT_EQ(net.plan().contributions.size(), 6);
    for (const Contribution& contribution : net.plan().contributions) {
      for (const float bad : {NAN, INFINITY}) {
        net.Run();
        net.Write(Space::kGradients, {contribution.range.end() - 1, 1}, Floats{bad});
        EXPECT_TRUE(std::isnan(net.Update(rule, {.rate = 1})));
        EXPECT_EQ(net.Read(Space::kParameters, net.whole()), before);
        EXPECT_EQ(net.Read(Space::kHistory, history), Floats(history.count));
      }
    }
    net.Run();
    EXPECT_GT(net.Update(rule, {.rate = 1}), 0);
    EXPECT_NE(net.Read(Space::kParameters, net.whole()), before);
  }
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
