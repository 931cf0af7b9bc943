// Muon, the rules of single blobs, and the average of the weights.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "device/cpu/cpu_device.h"
#include "device/cpu/simd/dispatch.h"
#include "plan/update_plan.h"
#include "support/compare.h"
#include "support/devices.h"
#include "support/net_harness.h"

namespace doppio::test {
namespace {

using Matrix = std::vector<Doubles>;

// Returns a b, or a b^T.
Matrix MatrixProduct(const Matrix& a, const Matrix& b, bool transposes_b) {
  Matrix c(a.size(), Doubles(transposes_b ? b.size() : b[0].size()));
  for (size_t i = 0; i < c.size(); ++i) {
    for (size_t j = 0; j < c[i].size(); ++j) {
      for (size_t k = 0; k < a[i].size(); ++k)
        c[i][j] += a[i][k] * (transposes_b ? b[j][k] : b[k][j]);
    }
  }
  return c;
}

double FrobeniusNorm(const Doubles& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

// Jordan et al. (2024): X = G / (|G| + eps), then X = a X + b (X X^T) X + c (X X^T)^2 X.
Doubles NewtonSchulz(const Doubles& g, size_t rows, int steps) {
  const size_t columns = g.size() / rows;
  const double norm = FrobeniusNorm(g);
  Matrix x(rows, Doubles(columns));
  for (size_t i = 0; i < g.size(); ++i) x[i / columns][i % columns] = g[i] / (norm + 1e-7);
  for (int step = 0; step < steps; ++step) {
    const Matrix gram = MatrixProduct(x, x, true);
    const Matrix once = MatrixProduct(gram, x, false);
    const Matrix twice = MatrixProduct(gram, once, false);
    for (size_t i = 0; i < rows; ++i) {
      for (size_t j = 0; j < columns; ++j)
        x[i][j] = 3.4445 * x[i][j] - 4.7750 * once[i][j] + 2.0315 * twice[i][j];
    }
  }
  Doubles flat;
  for (const Doubles& row : x) flat.insert(flat.end(), row.begin(), row.end());
  return flat;
}

void MuonReference(const UpdateRule& rule, double rate, size_t rows, const Doubles& gradient,
                   Doubles& weights, Doubles& history) {
  Doubles direction(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    history[i] = rule.momentum * history[i] + gradient[i];
    direction[i] = rule.muon.nesterov ? gradient[i] + rule.momentum * history[i] : history[i];
  }
  direction = NewtonSchulz(direction, rows, rule.muon.steps);
  const double gain = rule.muon.normalizes_weights ? std::sqrt(rows) / FrobeniusNorm(weights) : 1;
  const double aspect = static_cast<double>(rows * rows) / static_cast<double>(weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    weights[i] = gain * weights[i] * (1 - rate * rule.weight_decay) -
                 rate * std::sqrt(std::max(1.0, aspect)) * direction[i];
  }
}

// Parameters of those shapes with random values, and their update.
class UpdateRig {
 public:
  UpdateRig(const DeviceConfig& config, const std::vector<Shape>& shapes, SolverSpec spec)
      : device_(config.make()) {
    std::vector<Contribution> contributions;
    for (const Shape& shape : shapes) {
      const int index = table_.Add({.shape = shape});
      contributions.push_back({Contribution::Kind::kGradient, table_[index].range});
    }
    spec.parameters = table_.size();
    device_->Allocate(Space::kGradients, table_.floats());
    device_->Allocate(Space::kParameters, table_.floats());
    device_->Allocate(Space::kHistory, spec.history_depth() * table_.floats());
    device_->Write(Space::kParameters, 0, RandomFloats(table_.floats(), RandomStream(99)));
    plan_ = CompileUpdate(contributions, table_, spec, device_->target());
    program_ = device_->Load(plan_);
  }

  Doubles Read(Space space, int index, int depth = 0) const {
    const auto [begin, count] = table_[index].range;
    const Floats values = device_->Read(space, {depth * table_.floats() + begin, count});
    return {values.begin(), values.end()};
  }
  void DrawGradients(int seed) {
    device_->Write(Space::kGradients, 0, RandomFloats(table_.floats(), RandomStream(seed)));
  }
  void SetGradient(int index, float value) {
    device_->Write(Space::kGradients, table_[index].range.begin,
                   Floats(table_[index].range.count, value));
  }
  void Run(const StepState& state) { program_->Run(state, {}, nullptr); }

 private:
  std::unique_ptr<Device> device_;
  ParameterTable table_;
  Plan plan_;
  std::unique_ptr<Program> program_;
};

auto IsNear(const Doubles& expected, double tolerance = 2e-5) {
  return ::testing::Pointwise(::testing::DoubleNear(tolerance), expected);
}

UpdateRule MuonRule(UpdateRule::Muon muon = {}) {
  return {.kind = UpdateRule::Kind::kMuon, .momentum = 0.9, .weight_decay = 0.1, .muon = muon};
}

DOPPIO_DEVICE_SUITE(Muon);

TEST_P(Muon, FollowsItsFormula) {
  const struct {
    const char* why;
    Shape shape;
    UpdateRule::Muon muon;
  } kCases[] = {
      {"filters", {7, 3, 3, 3}, {}},
      {"a tall matrix takes a longer step", {70, 9}, {}},
      {"a square one", {16, 16}, {.steps = 3}},
      {"one row", {1, 5}, {.nesterov = false}},
      {"several tasks, blocks and strips, each with a remainder", {101, 203}, {.steps = 2}},
      {"normalised weights", {6, 20}, {.steps = 3, .normalizes_weights = true}},
  };
  for (const auto& [why, shape, muon] : kCases) {
    UpdateRule rule = MuonRule(muon);
    rule.keep_step = true;
    UpdateRig rig(GetParam(), {shape}, {.rule = rule});
    Doubles weights = rig.Read(Space::kParameters, 0);
    Doubles history(weights.size());
    Doubles change;
    for (const int t : {1, 2, 3}) {
      rig.DrawGradients(t);
      Doubles mean = rig.Read(Space::kGradients, 0);
      for (double& value : mean) value /= 4;
      rig.Run({.shards = 4, .rate = 0.25});
      change = weights;
      MuonReference(rule, 0.25, shape[0], mean, weights, history);
      std::ranges::transform(change, weights, change.begin(), std::minus());
    }
    EXPECT_THAT(rig.Read(Space::kParameters, 0), IsNear(weights)) << why;
    EXPECT_THAT(rig.Read(Space::kHistory, 0), IsNear(history)) << why;
    EXPECT_THAT(rig.Read(Space::kGradients, 0), IsNear(change)) << why;
  }
}

TEST_P(Muon, TakesNoStepWithoutAGradientOrWithABadOne) {
  UpdateRule rule = MuonRule();
  rule.weight_decay = 0;
  for (const float gradient : {0.0F, NAN}) {
    UpdateRig rig(GetParam(), {{5, 8}}, {.rule = rule, .averages = true});
    const Doubles before = rig.Read(Space::kParameters, 0);
    rig.SetGradient(0, gradient);
    rig.Run({.rate = 1, .average_share = 1});
    EXPECT_EQ(rig.Read(Space::kParameters, 0), before);
    EXPECT_EQ(rig.Read(Space::kHistory, 0), Doubles(40));
    EXPECT_EQ(rig.Read(Space::kHistory, 0, /*depth=*/1), gradient == 0 ? before : Doubles(40));
  }
}

// Blob i follows rule i.
SolverSpec MixedRules() {
  using Kind = UpdateRule::Kind;
  return {.rule = MuonRule(),
          .blob_rules = {{Kind::kLamb, 0.8, 0.95, 0.01, 0.1},
                         {Kind::kNesterov, 0.5},
                         {.momentum = 0.9, .blob_rate = UpdateRule::BlobRate::kLars, .trust = 0.5},
                         MuonRule({.steps = 2, .normalizes_weights = true})},
          .rule_of_parameter = {{1, 1}, {2, 2}, {3, 3}, {4, 4}},
          .averages = true};
}

StepState MixedRates() {
  return {.rate = 0.5,
          .blob_rules = {{0.1, {.moments = 2}}, {0.2}, {0.3, {.momentum = 0.5}}, {0.4}},
          .average_share = 0.25};
}

TEST_P(Muon, GoesWithOtherRulesAndTheAverage) {
  const std::vector<Shape> shapes = {{4, 9}, {1100}, {3}, {2, 21}, {9, 4}};
  const SolverSpec spec = MixedRules();
  for (int blob = 0; blob < std::ssize(shapes); ++blob) {
    UpdateRig mixed(GetParam(), shapes, spec);
    // One rule for all blobs. Muon's is the rule of the matrices alone.
    SolverSpec plain{.rule = spec.RuleOf(blob), .blob_rules = {{}}};
    for (const int vector : {1, 2}) {
      if (vector != blob) plain.rule_of_parameter[vector] = 1;
    }
    UpdateRig alone(GetParam(), shapes, plain);
    const RuleStep own = MixedRates().OfRule(blob);
    Doubles average(shapes[blob].Count());
    for (const int t : {1, 2}) {
      mixed.DrawGradients(t);
      mixed.Run(MixedRates());
      alone.DrawGradients(t);
      alone.Run({.rate = own.rate, .corrections = own.corrections});
      std::ranges::transform(average, alone.Read(Space::kParameters, blob), average.begin(),
                             [](double old, double weight) { return 0.75 * old + 0.25 * weight; });
    }
    EXPECT_EQ(mixed.Read(Space::kParameters, blob), alone.Read(Space::kParameters, blob)) << blob;
    EXPECT_THAT(mixed.Read(Space::kHistory, blob, /*depth=*/2), IsNear(average, 1e-6)) << blob;
  }
}

TEST(MuonBits, DependOnNeitherThreadsNorInstructionSet) {
  const auto train = [](const CpuOptions& options) {
    UpdateRig rig({.make = [=] { return MakeCpuDevice(options); }},
                  {{101, 203}, {1100}, {3}, {2, 21}, {300, 33}}, MixedRules());
    for (const int t : {1, 2}) {
      rig.DrawGradients(t);
      rig.Run(MixedRates());
    }
    return Matrix{rig.Read(Space::kParameters, 0), rig.Read(Space::kParameters, 4),
                  rig.Read(Space::kHistory, 0, /*depth=*/2)};
  };
  const Matrix expected = train({});
  int threads = 1;
  for (const simd::Kernels* kernels : simd::SupportedKernels()) {
    EXPECT_TRUE(train({.threads = ++threads, .vector_kernels = kernels}) == expected)
        << kernels->name;
  }
}

}  // namespace
}  // namespace doppio::test
