#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "device/device.h"
#include "format/prototxt/solver_definition.h"
#include "plan/update_plan.h"

// Which rule updates each blob: the solver's, or the update_rule in the blob's `param`.
namespace doppio {

class Net;
struct Job;

// The solver types that the update rules of `net` name.
std::vector<std::string> BlobTypesIn(const caffe::NetParameter& net);

class BlobRules {
 public:
  BlobRules() = default;
  // Finds the rules of the job's first `trained` parameters, which are those of `train`. If a rule
  // counts epochs, it measures one for `definition`. It is a collective. Requires: CheckSolver
  // passed. Throws Error.
  BlobRules(const Job& job, int trained, SolverDefinition& definition, Net& train, int64_t shards);

  const SolverSpec& spec() const { return spec_; }
  // Messages about the rules' fields that have no effect.
  const std::vector<std::string>& notices() const { return notices_; }

  // Returns the rates and factors of all rules for an iteration. `current_step` is as for RateAt.
  // Throws Error.
  StepState RatesAt(const SolverDefinition& definition, int iteration, int& current_step) const;

 private:
  int Add(SolverDefinition& definition, const caffe::UpdateRuleParameter& written,
          const TextOrigin& origin, Net& train, int64_t shards);

  SolverSpec spec_;
  // For each of the spec's blob_rules: what was written, and the iteration at which it ends.
  std::vector<std::string> written_;
  std::vector<std::optional<int>> ends_;
  std::vector<std::string> notices_;
};

}  // namespace doppio
