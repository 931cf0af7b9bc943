#include "train/model.h"

#include "train/parameter_values.h"
#include "train/report.h"

namespace doppio {

std::unique_ptr<Net> LoadModel(Job& job, const ModelRequest& request) {
  const NetDefinition file = ReadNet(request.model, "--model");
  caffe::NetState state = file.net.state();
  state.set_phase(request.train_phase ? caffe::TRAIN : caffe::TEST);
  for (const std::string& stage : request.choice.stages) state.add_stage(stage);
  if (request.choice.level) state.set_level(*request.choice.level);

  auto net = std::make_unique<Net>(job, SelectLayers(file, state));
  LogNotices(job, {net.get()});
  InitializeParameters(job, request.weights);
  return net;
}

}  // namespace doppio
