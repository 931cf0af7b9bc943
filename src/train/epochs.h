#pragma once

#include <cstdint>

#include "format/prototxt/solver_definition.h"

// A solver's lengths, which it gives in iterations or in passes over the training data.
namespace doppio {

class Net;

// Throws one Error that lists all problems of the fields that count epochs.
void CheckEpochFields(const SolverDefinition& definition);

// Measures an epoch of `train`, whose steps have that many shards, if the solver counts epochs. It
// replaces max_epochs, warmup_epochs and stepvalue_epochs with iterations; the fields that recur
// stay, for the periods below. It is a collective. Requires: CheckSolver passed. Throws Error.
void ResolveEpochs(SolverDefinition& definition, Net& train, int64_t shards);
// Logs what ResolveEpochs has found, if anything.
void LogEpochs(const SolverDefinition& definition);

// Something that recurs. A period need not be a whole number of iterations, so that one of an epoch
// does not drift: it ends with the first iteration that completes it.
class Period {
 public:
  // A period of 0 iterations never ends.
  explicit Period(double iterations);

  // The length in iterations.
  double length() const { return length_; }
  // How many periods have ended after so many iterations.
  int64_t CountAt(int64_t iterations) const;
  // Whether a period ends there. One ends at 0, too.
  bool EndsAt(int64_t iterations) const;

 private:
  double length_;
};

// These require that ResolveEpochs has run.
Period TestPeriod(const SolverDefinition& definition);
Period SnapshotPeriod(const SolverDefinition& definition);
Period StepsizePeriod(const SolverDefinition& definition);

}  // namespace doppio
