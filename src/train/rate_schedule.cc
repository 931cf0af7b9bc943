#include "train/rate_schedule.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <string>

#include "base/error.h"
#include "format/prototxt/solver_definition.h"
#include "train/epochs.h"
#include "train/field_checks.h"

namespace doppio {
namespace {

using caffe::SolverParameter;

double Between(double from, double to, double fraction) { return from + (to - from) * fraction; }

double LinearWarmup(const SolverParameter& solver, double t) {
  return Between(solver.warmup_start_lr(), solver.base_lr(), t / solver.warmup_iter());
}

double QuadraticWarmup(const SolverParameter& solver, double t) {
  return Between(solver.rampup_lr(), solver.base_lr(), std::pow(t / solver.rampup_interval(), 2));
}

double PolicyRate(const SolverDefinition& definition, int iteration, int& current_step, int end) {
  const SolverParameter& solver = definition.solver;
  const std::string& policy = solver.lr_policy();
  const double base = solver.base_lr();
  const double gamma = solver.gamma();
  const double t = iteration;
  if (policy == "step") {
    current_step = static_cast<int>(StepsizePeriod(definition).CountAt(iteration));
    return base * std::pow(gamma, current_step);
  }
  if (policy == "multistep") {
    if (current_step < solver.stepvalue_size() && iteration >= solver.stepvalue(current_step)) {
      ++current_step;
    }
    return base * std::pow(gamma, current_step);
  }
  if (policy == "exp") return base * std::pow(gamma, t);
  if (policy == "inv") return base * std::pow(1 + gamma * t, -solver.power());
  if (policy == "sigmoid") {
    const double middle =
        solver.has_stepsize_epochs() ? StepsizePeriod(definition).length() : solver.stepsize();
    return base / (1 + std::exp(-gamma * (t - middle)));
  }
  if (policy == "poly") {
    return Between(solver.min_lr(), base, std::pow(1 - t / end, solver.power()));
  }
  if (policy == "cosine") {
    // Unlike the forks' policies, "cosine" starts where a warm-up ends, so that the rate does not
    // jump.
    const int start = WarmupLength(definition);
    const double done = iteration < end ? (t - start) / (end - start) : 1;
    return Between(solver.min_lr(), base, (1 + std::cos(std::numbers::pi * done)) / 2);
  }
  return base;
}

double Rate(const SolverDefinition& definition, int iteration, int& current_step, int end) {
  const SolverParameter& solver = definition.solver;
  if (iteration < solver.warmup_iter()) return LinearWarmup(solver, iteration);
  const double rate = iteration < solver.rampup_interval()
                          ? QuadraticWarmup(solver, iteration)
                          : PolicyRate(definition, iteration, current_step, end);
  return solver.has_min_lr() ? std::max<double>(rate, solver.min_lr()) : rate;
}

// Whether the policy multiplies the rate by gamma before training ends.
bool AppliesGamma(const SolverParameter& solver) {
  const auto is_reached = [&](int t) { return !solver.has_max_iter() || t < solver.max_iter(); };
  const std::string& policy = solver.lr_policy();
  if (policy == "step") return is_reached(solver.stepsize());
  if (policy == "multistep") {
    return solver.stepvalue().empty() ? !solver.stepvalue_epochs().empty()
                                      : is_reached(solver.stepvalue(0));
  }
  return policy == "exp" && is_reached(1);
}

void CheckPolicy(const SolverDefinition& definition, FieldChecks& checks) {
  const SolverParameter& solver = definition.solver;
  const std::string& policy = solver.lr_policy();
  const auto refuse = [&](bool wrong, std::string_view cause, std::string_view fix) {
    checks.Refuse(wrong, "lr_policy", fmt::format("\"{}\" {}", policy, cause), fix);
  };
  checks.RequireOneOf("lr_policy", policy,
                      {"fixed", "step", "multistep", "exp", "inv", "poly", "sigmoid", "cosine"});
  refuse(policy == "step" && solver.stepsize() <= 0 && !solver.has_stepsize_epochs(),
         "needs a positive stepsize",
         "set stepsize to the iterations between two drops of the rate");
  refuse((policy == "poly" || policy == "cosine") && !solver.has_max_iter() &&
             !solver.has_max_epochs(),
         "needs max_iter", "set max_iter to the iteration at which the rate reaches its end");
  if (AppliesGamma(solver)) {
    refuse(!solver.has_gamma(), "without gamma would drop the rate to 0",
           "set gamma, e.g. gamma: 0.1");
    checks.RequireAtLeast("gamma", solver.gamma(), 0);
  }
  if (policy == "inv" && solver.gamma() < 0) {
    const double pole = std::ceil(-1.0 / solver.gamma());
    int step = 0;
    if (pole < solver.max_iter()) {
      checks.Try([&] { RateAt(definition, static_cast<int>(pole), step); });
    }
  }
}

}  // namespace

void CheckRateSchedule(const SolverDefinition& definition) {
  const SolverParameter& solver = definition.solver;
  FieldChecks checks(definition.origin);
  // A solver that only tests, or only writes a snapshot, never asks for a rate.
  const bool trains = !solver.has_max_iter() || solver.max_iter() != 0;
  checks.Refuse(trains && !solver.has_base_lr(), "base_lr", "is missing",
                "set it, e.g. base_lr: 0.01");
  checks.Refuse(solver.base_lr() < 0, "base_lr", "is negative, which would raise the loss",
                "make it positive");
  if (trains || solver.has_lr_policy()) CheckPolicy(definition, checks);

  checks.RequireAtLeast("min_lr", solver.min_lr(), 0);
  checks.Refuse(solver.has_base_lr() && solver.base_lr() >= 0 && solver.min_lr() > solver.base_lr(),
                "min_lr", fmt::format("is {}, above base_lr {}", solver.min_lr(), solver.base_lr()),
                "lower min_lr, which is where the rate ends");
  checks.RequireAtLeast("warmup_iter", solver.warmup_iter(), 0);
  checks.RequireAtLeast("warmup_start_lr", solver.warmup_start_lr(), 0);
  checks.RequireAtLeast("rampup_interval", solver.rampup_interval(), 0);
  checks.RequireAtLeast("rampup_lr", solver.rampup_lr(), 0);
  const char* linear = solver.warmup_epochs() > 0 ? "warmup_epochs" : "warmup_iter";
  checks.Refuse(
      (solver.warmup_iter() > 0 || solver.warmup_epochs() > 0) && solver.rampup_interval() > 0,
      "rampup_interval", fmt::format("and {} ask for two different warm-ups", linear),
      fmt::format("keep {} for a linear one, or rampup_interval for a quadratic one", linear));
  checks.ThrowIfAny();
}

int WarmupLength(const SolverDefinition& definition) {
  return std::max(definition.solver.warmup_iter(), definition.solver.rampup_interval());
}

float RateAt(const SolverDefinition& definition, int iteration, int& current_step) {
  return RateAt(definition, iteration, current_step, definition.solver.max_iter());
}

float RateAt(const SolverDefinition& definition, int iteration, int& current_step, int end) {
  const auto rate = static_cast<float>(Rate(definition, iteration, current_step, end));
  if (std::isfinite(rate) && rate >= 0) return rate;
  throw Error(definition.origin.Where("lr_policy"),
              fmt::format("lr_policy \"{}\" gives the rate {:g} at iteration {}",
                          definition.solver.lr_policy(), rate, iteration),
              "check the signs and sizes of gamma and power, and max_iter");
}

int ScheduleStepAt(const SolverDefinition& definition, int iteration, int stored) {
  if (definition.solver.lr_policy() != "multistep") return stored;
  // As in Caffe, an iteration takes one step at most, and a warm-up takes none.
  int64_t next = WarmupLength(definition);
  int step = 0;
  for (const int value : definition.solver.stepvalue()) {
    next = std::max<int64_t>(next, value) + 1;
    if (next <= iteration) ++step;
  }
  return step;
}

RuleCorrections CorrectionsAt(const SolverDefinition& definition, const UpdateRule& rule,
                              int iteration) {
  const SolverParameter& solver = definition.solver;
  if (HasMoments(rule.kind)) {
    const double steps = iteration + 1.0;
    const double root = std::sqrt(1 - std::pow(rule.square_decay, steps));
    // Caffe adds delta to the root of the biased moment; the papers, to that of the corrected one.
    return {.moments = static_cast<float>(root / (1 - std::pow(rule.momentum, steps))),
            .delta = rule.kind == UpdateRule::Kind::kAdam ? 1 : static_cast<float>(root)};
  }
  if (rule.kind == UpdateRule::Kind::kSgd && iteration > 0 && iteration < solver.warmup_iter()) {
    // The history holds gradients times the earlier rate. If that was 0, it holds nothing.
    const double earlier = LinearWarmup(solver, iteration - 1);
    if (earlier > 0) {
      return {.momentum = static_cast<float>(LinearWarmup(solver, iteration) / earlier)};
    }
  }
  return {};
}

}  // namespace doppio
