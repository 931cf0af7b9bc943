#include "train/model.h"

#include "train/log_lines.h"
#include "train/parameter_values.h"
#include "train/preflight.h"
#include "train/same_job.h"
#include "train/source_checks.h"
#include "train/unset_values.h"

namespace doppio {
namespace {

std::unique_ptr<Net> BuildModel(Job& job, const ModelRequest& request,
                                PlanRequest (*plan_of)(const Net&),
                                const std::vector<std::string>& blobs = {}) {
  auto net = std::make_unique<Net>(job, SelectModel(job, request));
  RequireSameNet(job.team, *net);
  LogNotices(job, {net.get()});
  CheckBeforeRunning(job, {{net.get(), plan_of != nullptr ? plan_of(*net) : PlanRequest{}}},
                     {.blobs = blobs});
  return net;
}

}  // namespace

NetDefinition SelectModel(const Job& job, const ModelRequest& request) {
  return SelectModel(job, request, ReadNet(request.model, "--model"));
}

NetDefinition SelectModel(const Job& job, const ModelRequest& request, const NetDefinition& file) {
  WarnOfUnknownStages(job, file.net, request.choice.stages);
  caffe::NetState state = file.net.state();
  state.set_phase(request.train_phase ? caffe::TRAIN : caffe::TEST);
  for (const std::string& stage : request.choice.stages) state.add_stage(stage);
  if (request.choice.level) state.set_level(*request.choice.level);
  NetDefinition selected = SelectLayers(file, state);
  if (selected.net.layer().empty()) {
    throw Error(request.model, "no layer is included in this phase, stage and level",
                "check the layers' include and exclude rules against --phase, --stage and --level");
  }
  return selected;
}

std::unique_ptr<Net> LoadModel(Job& job, const ModelRequest& request,
                               PlanRequest (*plan_of)(const Net&)) {
  std::unique_ptr<Net> net = BuildModel(job, request, plan_of);
  InitializeParameters(job, request.weights);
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
