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

// A message for each field that is written but that nothing reads. `blob_types` are the solver
// types that single blobs follow. Requires: CheckSolver passed.
std::vector<std::string> UnusedSettings(const SolverDefinition& definition,
                                        std::vector<std::string> blob_types = {});
// The same for only the fields of the update rule, which is all of a solver that one blob has.
std::vector<std::string> UnusedRuleSettings(const SolverDefinition& definition);

// The name that `type` gives a kind of rule.
const std::string& TypeName(UpdateRule::Kind kind);

// Returns how many sums of iter_size gradients a step of `shards` shards adds up. clip_gradients
// bounds the norm of one such sum.
float ClippedSumsIn(const caffe::SolverParameter& solver, int64_t shards);

// Returns the solver's update rule for steps of `shards` shards. It may throw Error unless
// CheckSolver has passed.
UpdateRule UpdateRuleOf(const SolverDefinition& definition, int64_t shards);

}  // namespace doppio
