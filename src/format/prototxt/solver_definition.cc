#include "format/prototxt/solver_definition.h"

#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/home_folder.h"
#include "format/prototxt/prototxt.h"

namespace doppio {
namespace {

using caffe::SolverParameter;

// The fields that give a length in iterations, each with the one that gives it in epochs.
constexpr std::pair<const char*, const char*> kLengthFields[] = {
    {"max_iter", "max_epochs"},      {"test_interval", "test_interval_epochs"},
    {"snapshot", "snapshot_epochs"}, {"warmup_iter", "warmup_epochs"},
    {"stepsize", "stepsize_epochs"}, {"stepvalue", "stepvalue_epochs"}};

void ClearOtherUnits(const TextOrigin& overrides, SolverParameter& solver) {
  const auto clear = [&](const char* name) {
    SolverParameter::GetReflection()->ClearField(
        &solver, SolverParameter::descriptor()->FindFieldByName(name));
  };
  for (const auto& [iterations, epochs] : kLengthFields) {
    if (overrides.Has(iterations)) clear(epochs);
    if (overrides.Has(epochs)) clear(iterations);
  }
}

// Clears the fields of the file that say the same as an override in another way.
void ClearAlternatives(const SolverParameter& overrides, SolverDefinition& definition) {
  SolverParameter& solver = definition.solver;
  if (overrides.has_type() || overrides.has_solver_type()) {
    solver.clear_type();
    solver.clear_solver_type();
  }
  const bool sets_shared_net = overrides.has_net() || overrides.has_net_param();
  const bool sets_train_net = overrides.has_train_net() || overrides.has_train_net_param();
  if (sets_shared_net) {
    solver.clear_net();
    solver.clear_net_param();
  }
  if (sets_shared_net || sets_train_net) {
    solver.clear_train_net();
    solver.clear_train_net_param();
  }
  definition.shared_net_only_tests = sets_train_net && !sets_shared_net;
}

void ApplyOverrides(const std::string& text, SolverDefinition& definition) {
  SolverParameter overrides;
  const TextOrigin origin = ParsePrototxtFlag("--set", text, overrides, &definition.notices);
  ClearAlternatives(overrides, definition);
  ClearOtherUnits(origin, definition.solver);
  for (int i = 0; i < SolverParameter::descriptor()->field_count(); ++i) {
    const auto* field = SolverParameter::descriptor()->field(i);
    if (!origin.Has(field->name())) continue;
    SolverParameter::GetReflection()->ClearField(&definition.solver, field);
    definition.origin = definition.origin.Redirect(field->name(), origin, field->name());
  }
  definition.solver.MergeFrom(overrides);
}

void UpgradeSolverType(SolverDefinition& definition) {
  SolverParameter& solver = definition.solver;
  if (!solver.has_solver_type()) return;
  if (solver.has_type()) {
    throw Error(definition.origin.Where("solver_type"), "both type and solver_type are given",
                "remove solver_type, which is the old spelling");
  }
  constexpr std::array<const char*, SolverParameter::SolverType_ARRAYSIZE> kTypeOfEnum = {
      "SGD", "Nesterov", "AdaGrad", "RMSProp", "AdaDelta", "Adam"};
  solver.set_type(kTypeOfEnum.at(solver.solver_type()));
  solver.clear_solver_type();
  definition.origin = definition.origin.Redirect("type", definition.origin, "solver_type");
}

// Caffe takes "~" for the name of a folder. Snapshots that lie in one would be missed on resuming.
void ExpandSnapshotPrefix(SolverDefinition& definition) {
  const std::string given = definition.solver.snapshot_prefix();
  const std::string prefix = ExpandHome(given);
  if (prefix == given) return;
  std::error_code ignored;
  const std::filesystem::path literal = std::filesystem::path(given).parent_path();
  if (std::filesystem::is_directory(literal, ignored) &&
      !std::filesystem::is_empty(literal, ignored)) {
    throw Error(definition.origin.Where("snapshot_prefix"),
                fmt::format(R"("{}" stands for "{}", but there is a folder "./{}")", given, prefix,
                            literal.string()),
                fmt::format("move what it holds there, or write \"./{}\"", given));
  }
  definition.solver.set_snapshot_prefix(prefix);
}

}  // namespace

SolverDefinition ReadSolverAsWritten(const std::string& path, const std::string& overrides) {
  SolverDefinition definition{.path = ExpandHome(path)};
  definition.origin = ParsePrototxt(ReadPrototxtFile(path), definition.solver, &definition.notices);
  ApplyOverrides(overrides, definition);
  UpgradeSolverType(definition);
  return definition;
}

SolverDefinition ReadSolver(const std::string& path, const std::string& overrides) {
  SolverDefinition definition = ReadSolverAsWritten(path, overrides);
  ExpandSnapshotPrefix(definition);
  return definition;
}

bool WantsSnapshots(const caffe::SolverParameter& solver) {
  return solver.snapshot() > 0 || solver.snapshot_minutes() > 0 || solver.snapshot_after_train() ||
         solver.snapshot_epochs() > 0 || !solver.best_output().empty() ||
         (solver.has_rolling_snapshot_minutes() && solver.rolling_snapshot_minutes() > 0);
}

float RollingMinutes(const caffe::SolverParameter& solver) {
  // A solver with snapshot_minutes has said how much work it may lose.
  const bool by_default = WantsSnapshots(solver) && !solver.has_snapshot_minutes();
  return solver.has_rolling_snapshot_minutes() || by_default ? solver.rolling_snapshot_minutes()
                                                             : 0;
}

}  // namespace doppio
