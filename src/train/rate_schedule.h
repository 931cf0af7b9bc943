#pragma once

#include "graph/update_rule.h"

namespace doppio {

struct SolverDefinition;

// Throws one Error that lists all problems of lr_policy, its fields and the warm-up.
void CheckRateSchedule(const SolverDefinition& definition);

// The iterations of Intel's or NVIDIA's warm-up, which replaces lr_policy while it lasts.
int WarmupLength(const SolverDefinition& definition);

// Returns the learning rate of an iteration. `current_step` is the schedule's state, which
// snapshots hold; call this once for each iteration, in order. Throws Error if the rate is negative
// or not finite.
float RateAt(const SolverDefinition& definition, int iteration, int& current_step);
// The same with `end` in place of max_iter.
float RateAt(const SolverDefinition& definition, int iteration, int& current_step, int end);

// The `current_step` with which this solver's own run reaches that iteration. `stored` is that of a
// snapshot, which may have had other values of stepvalue.
int ScheduleStepAt(const SolverDefinition& definition, int iteration, int stored);

// Returns the factors by which an iteration corrects the update rule, such as Adam's bias
// correction.
RuleCorrections CorrectionsAt(const SolverDefinition& definition, const UpdateRule& rule,
                              int iteration);

}  // namespace doppio
