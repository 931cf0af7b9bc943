#include <glog/logging.h>

#include <algorithm>

#include "base/progress.h"
#include "train/batch_files.h"
#include "train/caller_inputs.h"
#include "train/model.h"
#include "train/report.h"

namespace doppio {

void Score(Job& job, const ModelRequest& request) {
  BatchFiles files(job);
  const std::unique_ptr<Net> net = LoadModel(job, request);
  RefuseMemoryData(*net);
  // One batch for each rank at a time, so that the lines appear as the work goes on.
  const int round = job.team.size();
  Stepper stepper(job, *net, {.most_shards = round});
  LogPlan(*net, stepper.plan());
  WarnOfUnfedInputs(job, *net, stepper.plan());
  files.Record(*net, stepper.plan(), CeilDiv(request.iterations, round));
  LOG(INFO) << "Running for " << request.iterations << " iterations.";

  const PhaseScope phase(Phase::kTesting);
  Scores total(stepper.plan());
  for (int batch = 0; batch < request.iterations;) {
    for (const Scores& scores :
         ScoreBatches(job, stepper, std::min(round, request.iterations - batch))) {
      for (const Output& output : scores.outputs()) {
        LOG(INFO) << "Batch " << batch << ", " << output.name << " = " << output.value;
      }
      total.Add(scores);
      ++batch;
    }
  }
  files.Save();
  total.Divide(request.iterations);
  LOG(INFO) << "Loss: " << total.loss();
  for (const Output& output : total.outputs()) LOG(INFO) << Describe(output);
}

}  // namespace doppio
