#include "train/solver_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "format/solver_definition.h"
#include "train/rate_schedule.h"

namespace doppio {
namespace {

void Require(const SolverDefinition& definition, bool holds, std::string_view field,
             std::string_view cause, std::string_view fix) {
  if (!holds) throw Error(definition.origin.Where(field), fmt::format("{} {}", field, cause), fix);
}

void RequireAtLeast(const SolverDefinition& definition, std::string_view field, int value,
                    int least) {
  Require(definition, value >= least, field, fmt::format("is {}", value),
          fmt::format("make it at least {}", least));
}

void RequireFiniteNumbers(const SolverDefinition& definition) {
  using Field = google::protobuf::FieldDescriptor;
  const auto* reflection = caffe::SolverParameter::GetReflection();
  std::vector<const Field*> fields;
  reflection->ListFields(definition.solver, &fields);
  for (const Field* field : fields) {
    if (field->type() != Field::TYPE_FLOAT || field->is_repeated()) continue;
    Require(definition, std::isfinite(reflection->GetFloat(definition.solver, field)),
            field->name(), "is not a finite number", "give it an ordinary value");
  }
}

UpdateRule::Kind KindOf(const SolverDefinition& definition) {
  // In the order of the kinds.
  const std::vector<std::string> types = {"SGD",     "Nesterov", "AdaGrad",
                                          "RMSProp", "AdaDelta", "Adam"};
  const std::string& type = definition.solver.type();
  const auto found = std::ranges::find(types, type);
  Require(definition, found != types.end(), "type", fmt::format("\"{}\" names no solver", type),
          SuggestWord(type, types, fmt::format("use one of {}", fmt::join(types, ", "))));
  return static_cast<UpdateRule::Kind>(found - types.begin());
}

}  // namespace

void CheckSolver(const SolverDefinition& definition) {
  const caffe::SolverParameter& solver = definition.solver;
  if (solver.ByteSizeLong() == 0) {
    throw Error(definition.path, "the solver is empty",
                "check that this is the right file, and that it is whole");
  }
  RequireFiniteNumbers(definition);
  KindOf(definition);  // Before any notice speaks of a misspelt type.
  Require(definition, solver.has_max_iter(), "max_iter", "is missing",
          "set it to the number of iterations to train");
  Require(definition, solver.has_base_lr() || solver.max_iter() == 0, "base_lr", "is missing",
          "set it, e.g. base_lr: 0.01");
  Require(definition, solver.base_lr() >= 0, "base_lr", "is negative, which would raise the loss",
          "make it positive");
  RequireAtLeast(definition, "max_iter", solver.max_iter(), 0);
  RequireAtLeast(definition, "iter_size", solver.iter_size(), 1);
  RequireAtLeast(definition, "average_loss", solver.average_loss(), 1);
  RequireAtLeast(definition, "display", solver.display(), 0);
  RequireAtLeast(definition, "snapshot", solver.snapshot(), 0);
  RequireAtLeast(definition, "test_interval", solver.test_interval(),
                 solver.test_iter().empty() ? 0 : 1);
  for (const int batches : solver.test_iter()) RequireAtLeast(definition, "test_iter", batches, 1);
  Require(definition, !solver.debug_info(), "debug_info",
          "is not supported, since fused steps do not store every blob",
          "remove it; a non-finite loss stops training by itself");
  CheckRateSchedule(definition);
}

std::vector<std::string> IdleSettings(const SolverDefinition& definition) {
  const caffe::SolverParameter& solver = definition.solver;
  std::vector<std::string> notices;
  const auto notice = [&](bool idle, std::string_view field, std::string_view why) {
    if (!idle) return;
    notices.push_back(
        fmt::format("{}: {} has no effect: {}", definition.origin.Where(field), field, why));
  };
  const auto read_only_by = [&](bool written, std::string_view field, std::string_view setting,
                                const std::string& value,
                                const std::vector<std::string_view>& readers) {
    notice(written && std::ranges::count(readers, value) == 0, field,
           fmt::format("{} \"{}\" does not read it", setting, value));
  };
  const std::string& policy = solver.lr_policy();
  read_only_by(solver.has_gamma(), "gamma", "lr_policy", policy,
               {"step", "multistep", "exp", "inv", "sigmoid"});
  read_only_by(solver.has_power(), "power", "lr_policy", policy, {"inv", "poly"});
  read_only_by(solver.has_stepsize(), "stepsize", "lr_policy", policy, {"step", "sigmoid"});
  read_only_by(!solver.stepvalue().empty(), "stepvalue", "lr_policy", policy, {"multistep"});
  read_only_by(solver.has_momentum2(), "momentum2", "type", solver.type(), {"Adam"});
  read_only_by(solver.has_rms_decay(), "rms_decay", "type", solver.type(), {"RMSProp"});
  read_only_by(solver.has_delta(), "delta", "type", solver.type(),
               {"AdaGrad", "RMSProp", "AdaDelta", "Adam"});
  notice(policy == "multistep" && solver.stepvalue().empty(), "lr_policy",
         "without a stepvalue the rate stays fixed");
  notice((policy == "inv" || policy == "poly") && !solver.has_power(), "lr_policy",
         "without power the rate stays fixed");
  notice((policy == "inv" || policy == "sigmoid") && !solver.has_gamma(), "lr_policy",
         "without gamma the rate stays fixed");
  notice(solver.test_interval() > 0 && solver.test_iter().empty(), "test_interval",
         "without test_iter there is no test net");
  return notices;
}

UpdateRule UpdateRuleOf(const SolverDefinition& definition, int ranks) {
  using Kind = UpdateRule::Kind;
  const caffe::SolverParameter& solver = definition.solver;
  const Kind kind = KindOf(definition);
  const std::string& decay = solver.regularization_type();
  Require(definition, decay == "L1" || decay == "L2", "regularization_type",
          fmt::format("is \"{}\"", decay), R"(use "L1" or "L2")");
  Require(definition, solver.momentum() == 0 || (kind != Kind::kAdaGrad && kind != Kind::kRmsProp),
          "momentum", fmt::format("cannot be used with {}", solver.type()), "remove it");
  Require(definition, kind != Kind::kRmsProp || (solver.rms_decay() >= 0 && solver.rms_decay() < 1),
          "rms_decay", fmt::format("is {}", solver.rms_decay()), "make it at least 0 and below 1");
  Require(definition, kind != Kind::kAdam || solver.momentum() < 1, "momentum",
          fmt::format("is {}", solver.momentum()), "make it less than 1 for Adam");
  Require(definition, kind != Kind::kAdam || (solver.momentum2() >= 0 && solver.momentum2() < 1),
          "momentum2", fmt::format("is {}", solver.momentum2()), "make it at least 0 and below 1");
  return {.kind = kind,
          .momentum = solver.momentum(),
          .square_decay = kind == Kind::kAdam ? solver.momentum2() : solver.rms_decay(),
          .delta = solver.delta(),
          .weight_decay = solver.weight_decay(),
          .l1_decay = decay == "L1",
          // The threshold is for the mean over the ranks, and the op sees their sum.
          .clip_norm = solver.clip_gradients() * static_cast<float>(ranks),
          .keep_step = solver.snapshot_diff()};
}

}  // namespace doppio
