#include "train/rate_schedule.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "format/solver_definition.h"

namespace doppio {
namespace {

double Factor(const caffe::SolverParameter& solver, int iteration, int& current_step) {
  const std::string& policy = solver.lr_policy();
  const double gamma = solver.gamma();
  const double t = iteration;
  if (policy == "step") {
    current_step = iteration / solver.stepsize();
    return std::pow(gamma, current_step);
  }
  if (policy == "multistep") {
    if (current_step < solver.stepvalue_size() && iteration >= solver.stepvalue(current_step)) {
      ++current_step;
    }
    return std::pow(gamma, current_step);
  }
  if (policy == "exp") return std::pow(gamma, t);
  if (policy == "inv") return std::pow(1 + gamma * t, -solver.power());
  if (policy == "poly") return std::pow(1 - t / solver.max_iter(), solver.power());
  if (policy == "sigmoid") return 1 / (1 + std::exp(-gamma * (t - solver.stepsize())));
  return 1;
}

}  // namespace

void CheckRateSchedule(const SolverDefinition& definition) {
  const caffe::SolverParameter& solver = definition.solver;
  const std::string& policy = solver.lr_policy();
  const std::string where = definition.origin.Where("lr_policy");
  const std::vector<std::string> policies = {"fixed", "step", "multistep", "exp",
                                             "inv",   "poly", "sigmoid"};
  if (std::ranges::count(policies, policy) == 0) {
    throw Error(
        where,
        policy.empty() ? "lr_policy is missing"
                       : fmt::format("there is no lr_policy \"{}\"", policy),
        SuggestWord(policy, policies, fmt::format("use one of {}", fmt::join(policies, ", "))));
  }
  if (policy == "step" && solver.stepsize() <= 0) {
    throw Error(where, "lr_policy \"step\" needs a positive stepsize",
                "set stepsize to the iterations between two drops of the rate");
  }
  const bool multiplies =
      policy == "step" || policy == "exp" || (policy == "multistep" && solver.stepvalue_size() > 0);
  if (multiplies && !solver.has_gamma()) {
    throw Error(where,
                fmt::format("lr_policy \"{}\" without gamma would drop the rate to 0", policy),
                "set gamma, e.g. gamma: 0.1");
  }
}

float RateAt(const SolverDefinition& definition, int iteration, int& current_step) {
  const caffe::SolverParameter& solver = definition.solver;
  const auto rate = static_cast<float>(solver.base_lr() * Factor(solver, iteration, current_step));
  if (std::isfinite(rate)) return rate;
  throw Error(definition.origin.Where("lr_policy"),
              fmt::format("lr_policy \"{}\" gives the rate {:g} at iteration {}",
                          solver.lr_policy(), rate, iteration),
              "check the signs and sizes of gamma and power");
}

}  // namespace doppio
