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

// Writes a solver's progress to the folder of --report_dir. Until it is opened it does nothing.
class RunReport {
 public:
  // Makes the folder and checks that it can be written. Call it on rank 0 only. Throws Error.
  void Prepare(const std::string& folder, const SolverDefinition& definition);
  // Locks the folder against other jobs, if Prepare was called. Throws Error if another job reports
  // there.
  void Claim();
  // Starts the report, if Prepare was called. Call it only at the first step, since a solver that
  // is made only to be restored must not set its own run's report aside. `nets` are the train net,
  // then the test nets. Throws Error.
  void Open(const Job& job, const SolverDefinition& definition, const std::vector<Net*>& nets,
            int64_t shards, int first_iteration, const proto::Run& run);
  // Writes the job's resolved settings. Call it once they are about to be used. Throws Error.
  void RecordSettings();

  // Whether Prepare was called.
  bool is_wanted() const { return !path_.empty(); }

  void AddLoss(int iteration, float loss);
  void AddDisplay(int iteration, float loss, float rate, const Scores& outputs,
                  const Throughput& pace);
  void AddTest(int iteration, int test_net, const Scores& outputs);
  void SetLastTest(Classification test);
  // Writes the report now, so that a job which is killed after a snapshot has reported all that
  // came before.
  void Save();

 private:
  std::string path_;
  std::optional<FileLock> lock_;
  std::optional<ReportFolder> folder_;
  std::map<std::string, std::string> unrecorded_settings_;
};

}  // namespace doppio
