// What a solver's fields mean, without a net.

#include "train/solver_settings.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>
#include <tuple>
#include <vector>

#include "base/problems.h"
#include "format/prototxt/solver_definition.h"
#include "support/temp_dir.h"
#include "train/rate_schedule.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using BlobRate = UpdateRule::BlobRate;
using Kind = UpdateRule::Kind;

constexpr const char* kPlain = "base_lr: 2 lr_policy: 'fixed' max_iter: 10";

SolverDefinition Settings(const std::string& fields, const std::string& file = kPlain) {
  const TempDir dir;
  return ReadSolver(dir.Write("solver.prototxt", file), fields);
}

std::vector<std::string> ProblemsOf(const SolverDefinition& definition) {
  Problems problems;
  problems.Try([&] { CheckSolver(definition); });
  std::vector<std::string> messages;
  for (const Error& error : problems.errors()) messages.emplace_back(error.what());
  return messages;
}

TEST(RateSchedule, FollowsItsFormula) {
  using std::numbers::pi;
  const struct {
    const char* why;
    const char* fields;
    double (*rate)(double t);
  } kCases[] = {
      {"Intel's warm-up, after which the policy counts from iteration 0",
       "warmup_iter: 4 warmup_start_lr: 1 lr_policy: 'poly' power: 2",
       [](double t) { return t < 4 ? 1 + t / 4 : 2 * std::pow(1 - t / 10, 2); }},
      {"steps that fall within a warm-up are taken after it, one at a time",
       "warmup_iter: 4 lr_policy: 'multistep' gamma: 0.5 stepvalue: [1, 2]",
       [](double t) { return t < 4 ? t / 2 : (t == 4 ? 1 : 0.5); }},
      {"NVIDIA's warm-up", "rampup_interval: 5 rampup_lr: 0.5",
       [](double t) { return t < 5 ? 0.5 + 1.5 * t * t / 25 : 2; }},
      {"min_lr bounds NVIDIA's warm-up and the policy",
       "rampup_interval: 4 min_lr: 0.25 lr_policy: 'exp' gamma: 0.75",
       [](double t) { return std::max(0.25, t < 4 ? t * t / 8 : 2 * std::pow(0.75, t)); }},
      {"poly ends at min_lr", "lr_policy: 'poly' power: 0.5 min_lr: 0.5",
       [](double t) { return 0.5 + 1.5 * std::sqrt(1 - t / 10); }},
      {"cosine", "lr_policy: 'cosine'", [](double t) { return 1 + std::cos(pi * t / 10); }},
      {"cosine starts after a warm-up, which may begin below min_lr",
       "lr_policy: 'cosine' min_lr: 1 warmup_iter: 2",
       [](double t) { return t < 2 ? t : 1.5 + 0.5 * std::cos(pi * (t - 2) / 8); }},
      {"and after NVIDIA's", "lr_policy: 'cosine' rampup_interval: 2",
       [](double t) { return t < 2 ? t * t / 2 : 1 + std::cos(pi * (t - 2) / 8); }},
      {"stepped beyond max_iter, cosine stays at its end",
       "lr_policy: 'cosine' max_iter: 1 min_lr: 0.5", [](double t) { return t < 1 ? 2 : 0.5; }},
  };
  for (const auto& [why, fields, rate] : kCases) {
    const SolverDefinition definition = Settings(fields);
    EXPECT_THAT(ProblemsOf(definition), IsEmpty()) << why;
    EXPECT_THAT(UnusedSettings(definition), IsEmpty()) << why;
    int step = 0;
    for (int t = 0; t < 10; ++t) {
      EXPECT_NEAR(RateAt(definition, t, step), rate(t), 1e-6) << why << " at " << t;
    }
  }
}

TEST(RateSchedule, RescalesMomentumOnlyForSgdInIntelsWarmup) {
  const struct {
    const char* fields;
    std::vector<float> factors;
  } kCases[] = {
      {"warmup_iter: 4 warmup_start_lr: 1", {1, 1.25, 1.5 / 1.25, 1.75 / 1.5, 1}},
      {"warmup_iter: 4", {1, 1, 2, 1.5, 1}},  // Nothing is divided by the first rate, which is 0.
      {"warmup_iter: 4 type: 'Nesterov'", {1, 1, 1, 1, 1}},
      {"rampup_interval: 4", {1, 1, 1, 1, 1}},
  };
  for (const auto& [fields, factors] : kCases) {
    const SolverDefinition definition = Settings(fields);
    for (int t = 0; t < 5; ++t) {
      EXPECT_FLOAT_EQ(CorrectionsAt(definition, UpdateRuleOf(definition, 1), t).momentum,
                      factors[t])
          << fields << " at " << t;
    }
  }
}

TEST(SolverSettings, ChooseTheRule) {
  const struct {
    const char* fields;
    Kind kind;
    float momentum;
    BlobRate blob_rate;
    float trust;
  } kCases[] = {
      {"local_lr_auto: true local_gw_ratio: 0.5", Kind::kSgd, 0, BlobRate::kLars, 0.5},
      {"larc: true larc_eta: 0.5 momentum: 0.75", Kind::kSgd, 0.75, BlobRate::kLarcScale, 0.125},
      {"larc: true larc_policy: 'clip'", Kind::kSgd, 0, BlobRate::kLarcClip, 0.001},
      {"larc: true type: 'Adam'", Kind::kAdam, 0, BlobRate::kLrMult, 0},
      {"type: 'LAMB'", Kind::kLamb, 0.9, BlobRate::kLrMult, 0},
      {"type: 'Muon'", Kind::kMuon, 0.95, BlobRate::kLrMult, 0},
      {"type: 'AdamW' momentum: 0", Kind::kAdamW, 0, BlobRate::kLrMult, 0},
  };
  for (const auto& [fields, kind, momentum, blob_rate, trust] : kCases) {
    const UpdateRule rule = UpdateRuleOf(Settings(fields), 1);
    EXPECT_EQ(std::tie(rule.kind, rule.momentum, rule.blob_rate, rule.trust),
              std::tie(kind, momentum, blob_rate, trust))
        << fields;
  }
}

TEST(SolverSettings, RefuseEachWrongFieldOnceAndByName) {
  const struct {
    const char* fields;
    const char* message;
    const char* file = kPlain;
  } kCases[] = {
      // All that Caffe would divide by, or take a remainder of.
      {"lr_policy: 'step' gamma: 0.1", "needs a positive stepsize"},
      {"lr_policy: 'step' gamma: 0.1 stepsize: 0", "needs a positive stepsize"},
      {"lr_policy: 'step' gamma: 0.1 stepsize: -5 warmup_iter: 3", "needs a positive stepsize"},
      {"lr_policy: 'poly' power: 1", "needs max_iter", "base_lr: 1"},
      {"lr_policy: 'cosine'", "needs max_iter", "base_lr: 1"},
      {"lr_policy: 'inv' gamma: -0.25 power: 1", "the rate inf at iteration 4"},
      {"lr_policy: 'inv' gamma: -0.3 power: 1", "the rate -10 at iteration 4"},
      {"test_iter: 1", "test_interval is 0"},
      {"test_iter: 0 test_interval: 0", "test_interval is 0"},
      {"iter_size: 0", "iter_size is 0"},
      {"average_loss: 0", "average_loss is 0"},
      {"type: 'Adam' momentum: 1", "momentum is 1"},
      {"type: 'LAMB' momentum2: 1", "momentum2 is 1"},
      {"type: 'AdamW' delta: 0", "delta is 0"},
      // Fields whose absence or sign would end learning without a word.
      {"", "lr_policy is missing", "base_lr: 1 max_iter: 1"},
      {"", "base_lr is missing", "lr_policy: 'fixed'"},
      {"lr_policy: 'step' stepsize: 9", "without gamma"},
      {"lr_policy: 'multistep' stepvalue: 9", "without gamma"},
      {"lr_policy: 'exp'", "without gamma"},
      {"lr_policy: 'exp' gamma: -0.5", "gamma is -0.5"},
      {"base_lr: -1", "base_lr is negative"},
      {"base_lr: nan", "base_lr is not a finite number"},
      {"min_lr: -1", "min_lr is -1"},
      {"warmup_iter: -1", "warmup_iter is -1"},
      {"warmup_iter: 2 warmup_start_lr: -1", "warmup_start_lr is -1"},
      {"rampup_interval: -1", "rampup_interval is -1"},
      {"rampup_interval: 2 rampup_lr: -1", "rampup_lr is -1"},
      {"local_lr_auto: true local_gw_ratio: 0", "local_gw_ratio is 0"},
      {"larc: true larc_eta: -1", "larc_eta is -1"},
      {"larc: true momentum: 1", "momentum is 1"},
      {"type: 'AdaDelta' delta: -1", "delta is -1"},
      {"test_iter: -1 test_interval: 1", "test_iter is -1"},
      {"type: 'Muon' momentum: 1", "momentum is 1"},
      {"type: 'Muon' muon_param { steps: 101 }", "muon_param.steps is 101"},
      {"ema_decay: 1", "ema_decay is 1"},
      {"max_epochs: -1", "max_epochs is -1"},
      {"max_epochs: inf", "max_epochs is not a finite number"},
      {"test_iter: 1 test_interval_epochs: 0", "test_interval_epochs is 0"},
      {"lr_policy: 'step' gamma: 0.1 stepsize_epochs: 0", "stepsize_epochs is 0"},
      {"lr_policy: 'multistep' gamma: 0.1 stepvalue_epochs: [1, nan]", "stepvalue_epochs is nan"},
      {"lr_policy: 'multistep' stepvalue_epochs: 1", "without gamma"},
      {"early_stop_patience: 2", "early_stop_patience needs best_output"},
      {"best_output: 'loss'", "best_output needs a test"},
      // Words that name nothing.
      {"lr_policy: 'multifixed'", R"(lr_policy "multifixed" is not supported)"},
      {"lr_policy: 'cosin'", R"(mean "cosine")"},
      {"type: 'Lamb' momentum2: 2", R"(mean "LAMB")"},
      {"larc: true larc_policy: 'clamp'", R"(larc_policy "clamp")"},
      {"regularization_type: 'l2'", R"(regularization_type "l2")"},
      // Contradictions.
      {"min_lr: 3", "min_lr is 3, above base_lr 2"},
      {"warmup_iter: 2 rampup_interval: 2", "rampup_interval and warmup_iter"},
      {"warmup_epochs: 2 rampup_interval: 2", "rampup_interval and warmup_epochs"},
      {"max_iter: 1 max_epochs: 1", "max_epochs and max_iter give the same length twice"},
      {"larc: true local_lr_auto: true", "larc and local_lr_auto"},
  };
  for (const auto& [fields, message, file] : kCases) {
    EXPECT_THAT(ProblemsOf(Settings(fields, file)), ElementsAre(HasSubstr(message))) << fields;
  }
}

TEST(SolverSettings, ReportAllProblemsAtTheirLines) {
  const auto at = [](const char* line, const char* text) {
    return AllOf(HasSubstr(line), HasSubstr(text));
  };
  EXPECT_THAT(ProblemsOf(Settings("", R"(type: "RMSProp"
                                         momentum: 0.9
                                         base_lr: -1
                                         lr_policy: "step"
                                         iter_size: 0)")),
              ElementsAre(at(":2: ", "momentum"), at(":3: ", "base_lr"), at(":4: ", "stepsize"),
                          at(":4: ", "gamma"), at(":5: ", "iter_size")));
}

TEST(SolverSettings, AdmitWhatPublicSolversDo) {
  const struct {
    const char* why;
    const char* file;
  } kCases[] = {
      {"a program steps it", "base_lr: 1 lr_policy: 'step' gamma: 0.1 stepsize: 5"},
      {"it only tests", "max_iter: 0 test_iter: 5 test_interval: 1"},
      {"its test is turned off", "max_iter: 0 test_iter: 0 test_interval: 1000000"},
      {"the rate never drops", "base_lr: 1 lr_policy: 'step' stepsize: 5 max_iter: 5"},
      {"it is cut short", "base_lr: 1 lr_policy: 'cosine' warmup_iter: 500 max_iter: 5"},
  };
  for (const auto& [why, file] : kCases)
    EXPECT_THAT(ProblemsOf(Settings("", file)), IsEmpty()) << why;
}

TEST(SolverSettings, NameEachIdleField) {
  const struct {
    const char* fields;
    const char* notice;
  } kCases[] = {
      {"lr_policy: 'cosine' power: 2", R"(power has no effect: lr_policy "cosine")"},
      {"min_lr: 1", "min_lr has no effect"},
      {"warmup_start_lr: 1", "warmup_start_lr has no effect"},
      {"warmup_iter: 2 rampup_lr: 1", "rampup_lr has no effect"},
      {"warmup_iter: 10", "the warm-up lasts until max_iter"},
      {"type: 'Nesterov' local_lr_auto: true", R"(local_lr_auto has no effect: type "Nesterov")"},
      {"type: 'LAMB' larc: true momentum2: 0.9 delta: 1", R"(larc has no effect: type "LAMB")"},
      {"local_gw_ratio: 0.1", "local_gw_ratio has no effect"},
      {"larc: false larc_eta: 0.1", "larc_eta has no effect"},
      {"larc_policy: 'any'", "larc_policy has no effect"},
      {"stepsize_epochs: 1", "stepsize_epochs has no effect"},
      {"max_epochs: 2 warmup_epochs: 2", "the warm-up lasts until max_epochs"},
      {"test_interval_epochs: 1", "test_interval_epochs has no effect"},
      {"muon_param {}", R"(muon_param has no effect: type "SGD")"},
      {"ema_warmup: false", "ema_warmup has no effect"},
      {"best_mode: MAX", "best_mode has no effect"},
      {"early_stop_min_delta: 1", "early_stop_min_delta has no effect"},
      {"test_offset: -1", "test_offset has no effect"},
      {"test_iter: 1 test_interval: 2 test_offset: 11", "test_offset lies beyond max_iter"},
      {"test_iter: 0 test_interval: 2", "test_iter has no effect"},
  };
  for (const auto& [fields, notice] : kCases) {
    EXPECT_THAT(ProblemsOf(Settings(fields)), IsEmpty()) << fields;
    EXPECT_THAT(UnusedSettings(Settings(fields)), ElementsAre(HasSubstr(notice))) << fields;
  }
}

}  // namespace
}  // namespace doppio::test
