#pragma once

#include <string>
#include <vector>

#include "graph/update_rule.h"

namespace doppio {

struct SolverDefinition;

// Throws Error for a field whose value cannot be honoured.
void CheckSolver(const SolverDefinition& definition);

// A message for each field that is written but that nothing reads. Requires: CheckSolver passed.
std::vector<std::string> IdleSettings(const SolverDefinition& definition);

// The solver's rule for a job of that many ranks. Throws Error.
UpdateRule UpdateRuleOf(const SolverDefinition& definition, int ranks);

}  // namespace doppio
