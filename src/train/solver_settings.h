#pragma once

#include <string>
#include <vector>

#include "graph/update_rule.h"

namespace doppio {

struct SolverDefinition;

// Throws one Error that lists every field whose value cannot be honoured. It needs no net, device
// or file.
void CheckSolver(const SolverDefinition& definition);

// Throws Error if the solver does not say when training ends. CheckSolver lets that pass, since
// many solvers are written for a program that steps them itself.
void RequireMaxIter(const SolverDefinition& definition);

// A message for each field that is written but that nothing reads. Requires: CheckSolver passed.
std::vector<std::string> IdleSettings(const SolverDefinition& definition);

// The solver's rule for a job of that many ranks. Throws Error, unless CheckSolver passed.
UpdateRule UpdateRuleOf(const SolverDefinition& definition, int ranks);

}  // namespace doppio
