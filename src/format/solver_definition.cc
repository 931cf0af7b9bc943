#include "format/solver_definition.h"

#include <array>

#include "base/error.h"
#include "format/prototxt.h"

namespace doppio {
namespace {

using caffe::SolverParameter;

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

}  // namespace

SolverDefinition ReadSolver(const std::string& path, const std::string& overrides) {
  SolverDefinition definition{.path = path};
  definition.origin = ParsePrototxt(ReadPrototxtFile(path), definition.solver, &definition.notices);
  ApplyOverrides(overrides, definition);
  UpgradeSolverType(definition);
  return definition;
}

}  // namespace doppio
