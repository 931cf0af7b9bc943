#include "train/model.h"

#include "train/log_lines.h"
#include "train/parameter_values.h"
#include "train/preflight.h"
#include "train/same_job.h"

namespace doppio {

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
  auto net = std::make_unique<Net>(job, SelectModel(job, request));
  RequireSameNet(job.team, *net);
  LogNotices(job, {net.get()});
  CheckBeforeRunning(job, {{net.get(), plan_of != nullptr ? plan_of(*net) : PlanRequest{}}});
  InitializeParameters(job, request.weights);
  return net;
}

}  // namespace doppio
