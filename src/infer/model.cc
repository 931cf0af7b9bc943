#include "infer/model.h"

#include "check/preflight.h"
#include "check/same_job.h"
#include "check/unset_values.h"
#include "observe/log_lines.h"
#include "runtime/parameter_values.h"
#include "runtime/source_checks.h"

namespace doppio {
namespace {

std::unique_ptr<Net> BuildModel(Job& job, const ModelRequest& request,
                                PassRequest (*pass_of)(const Net&),
                                const std::vector<std::string>& blobs = {}) {
  auto net = std::make_unique<Net>(job, SelectModel(job, request));
  RequireSameNet(job.team, *net);
  LogNotices(job, {net.get()});
  CheckBeforeRunning(job, {{net.get(), pass_of != nullptr ? pass_of(*net) : PassRequest{}}},
                     {.blobs = blobs});
  return net;
}

}  // namespace

std::unique_ptr<Net> LoadModel(Job& job, const ModelRequest& request,
                               PassRequest (*pass_of)(const Net&)) {
  std::unique_ptr<Net> net = BuildModel(job, request, pass_of);
  InitializeParameters(job, *net, request.weights);
  return net;
}

std::unique_ptr<Net> LoadTrainedModel(Job& job, const ModelRequest& request,
                                      const std::vector<std::string>& blobs) {
  std::unique_ptr<Net> net = BuildModel(job, request, nullptr, blobs);
  RequireAllShards(net->definition(), job.team.rank(), job.team.size());
  RequireFedInputs(*net, blobs);
  LoadTrainedWeights(job, *net, request.weights, blobs);
  return net;
}

}  // namespace doppio
