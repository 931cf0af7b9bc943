#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/parameters.h"
#include "graph/update_rule.h"
#include "plan/plan.h"

namespace doppio {

struct SolverSpec {
  UpdateRule rule;
  int parameters = 0;  // It trains this many, from the start of the table.
  // The rules of blobs that do not follow `rule`. They are numbered from 1.
  std::vector<UpdateRule> blob_rules;
  std::map<int, int>
      rule_of_parameter;  // A parameter that is absent has number 0, which is `rule`.
  bool averages = false;  // Whether a moving average of the parameters follows the rules' history.

  int RuleNumberOf(int parameter) const;
  const UpdateRule& RuleOf(int parameter) const;
  // How many values of history the rules keep for each weight, and how many Space::kHistory has.
  int rule_depth() const;
  int history_depth() const { return rule_depth() + (averages ? 1 : 0); }
};

// The Plan that commits a step once `contributions` are summed over all shards: it updates the
// running sums and, given a solver, the weights. Its one result is the gradients' norm. If that is
// not finite, it changes nothing. Given a solver, its loss is the sum of the shards' losses.
Plan CompileUpdate(const std::vector<Contribution>& contributions, const ParameterTable& parameters,
                   const std::optional<SolverSpec>& solver, const Target& target);

}  // namespace doppio
