#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/solver_definition.h"
#include "report/report_folder.h"
#include "train/evaluation.h"
#include "train/speedometer.h"

namespace doppio {

// Tells the folder of --report_dir what a solver does. Until it is opened it does nothing.
class RunReport {
 public:
  // For rank 0. Throws Error.
  void Prepare(const std::string& folder, const SolverDefinition& definition);
  // If prepared. It waits for the first step, since a solver that is made only to be restored must
  // not set its own run's report aside. `nets` are the train net, then the test nets. Throws Error.
  void Open(const Job& job, const SolverDefinition& definition, const std::vector<Net*>& nets,
            int64_t shards, int first_iteration);

  void AddLoss(int iteration, float loss);
  void AddDisplay(int iteration, float loss, float rate, const Scores& outputs, const Pace& pace);
  void AddTest(int iteration, int test_net, const Scores& outputs);
  // So that a job which is killed after a snapshot has reported all that came before.
  void Save();

 private:
  std::string path_;
  std::optional<ReportFolder> folder_;
};

}  // namespace doppio
