#pragma once

namespace doppio {

struct SolverDefinition;

// Throws Error unless lr_policy is known and has the fields that it needs.
void CheckRateSchedule(const SolverDefinition& definition);

// The learning rate of an iteration. `current_step` is the schedule's state, which snapshots hold;
// call this once for each iteration, in order. Throws Error if the rate is not finite.
float RateAt(const SolverDefinition& definition, int iteration, int& current_step);

}  // namespace doppio
