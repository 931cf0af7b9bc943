#pragma once

#include <optional>
#include <vector>

#include "graph/parameters.h"
#include "graph/update_rule.h"
#include "plan/plan.h"

namespace doppio {

struct SolverSpec {
  UpdateRule rule;
  int parameters = 0;  // It trains this many, from the start of the table.
};

// The Plan that commits a step once `contributions` are summed over all shards: it updates the
// running sums and, given a solver, the weights. Its one result is the gradients' norm. If that is
// not finite, it changes nothing. Given a solver, its loss is the sum of the shards' losses.
Plan CompileUpdate(const std::vector<Contribution>& contributions, const ParameterTable& parameters,
                   const std::optional<SolverSpec>& solver, const Target& target);

}  // namespace doppio
