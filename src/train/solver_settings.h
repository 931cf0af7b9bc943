#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/update_rule.h"

namespace caffe {
class SolverParameter;
}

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

// clip_gradients bounds the norm of a sum of iter_size gradients. A step's sum is so many of those.
float ClippedSumsIn(const caffe::SolverParameter& solver, int64_t shards);

// The solver's rule for steps of that many shards. Throws Error, unless CheckSolver passed.
UpdateRule UpdateRuleOf(const SolverDefinition& definition, int64_t shards);

}  // namespace doppio
