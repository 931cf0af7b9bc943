#pragma once

#include <string>
#include <vector>

#include "format/prototxt/solver_definition.h"
#include "runtime/evaluation.h"

// The solver's best_output, which decides the best snapshot and when training stops early.
namespace doppio {

// Throws one Error that lists all problems of best_output and of the fields that go with it.
void CheckBestFields(const SolverDefinition& definition);

// Judges tests by one of their outputs.
class BestCriterion {
 public:
  // `nets` are the train net, then the test nets. Requires: the solver has a best_output, and
  // CheckSolver passed. Throws Error unless that is one number which a test gives.
  BestCriterion(const SolverDefinition& definition, const std::vector<Net*>& nets);

  int test_net() const { return test_net_; }
  // Counts the scores that test_net() has had at `iteration`. Returns whether they are the best so
  // far; of equal values the first is, and one that is not finite never.
  bool Count(const Scores& scores, int iteration, BestScore& best) const;
  // Whether early stopping ends the training.
  bool IsOutOfPatience(const BestScore& best) const {
    return patience_ > 0 && best.tests_without_gain >= patience_;
  }

 private:
  std::string output_;
  int test_net_;
  int patience_;
  float min_delta_;
  bool minimises_ = false;
};

}  // namespace doppio
