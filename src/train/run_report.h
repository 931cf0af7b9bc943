#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "format/io/file_lock.h"
#include "format/prototxt/solver_definition.h"
#include "observe/speedometer.h"
#include "report/report_folder.h"
#include "runtime/evaluation.h"

namespace doppio {

namespace proto {
class Run;
}

// Tells the folder of --report_dir what a solver does. Until it is opened it does nothing.
class RunReport {
 public:
  // For rank 0. Throws Error.
  void Prepare(const std::string& folder, const SolverDefinition& definition);
  // If prepared, keeps other jobs from the folder. Throws Error if one runs there.
  void Claim();
  // If prepared. It waits for the first step, since a solver that is made only to be restored must
  // not set its own run's report aside. `nets` are the train net, then the test nets. Throws Error.
  void Open(const Job& job, const SolverDefinition& definition, const std::vector<Net*>& nets,
            int64_t shards, int first_iteration, const proto::Run& run);
  // Call it once the job's settings are about to be used. Throws Error.
  void RecordSettings();

  void AddLoss(int iteration, float loss);
  void AddDisplay(int iteration, float loss, float rate, const Scores& outputs, const Pace& pace);
  void AddTest(int iteration, int test_net, const Scores& outputs);
  // So that a job which is killed after a snapshot has reported all that came before.
  void Save();

 private:
  std::string path_;
  std::optional<FileLock> lock_;
  std::optional<ReportFolder> folder_;
  std::map<std::string, std::string> unrecorded_settings_;
};

}  // namespace doppio
