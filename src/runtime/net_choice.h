#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/prototxt/net_definition.h"
#include "runtime/job.h"

namespace doppio {

// Which layers of a net file to use.
struct NetChoice {
  std::vector<std::string> stages;
  std::optional<int> level;
};

struct ModelRequest {
  std::string model;
  std::vector<std::string> weights;
  int iterations = 1;
  bool train_phase = false;
  NetChoice choice;
};
// The layers of the net file that the request chooses. Throws Error.
NetDefinition SelectModel(const Job& job, const ModelRequest& request);
NetDefinition SelectModel(const Job& job, const ModelRequest& request, const NetDefinition& file);

// Warns of each of `stages` that no rule of the whole `net` mentions.
void WarnOfUnknownStages(const Job& job, const caffe::NetParameter& net,
                         const std::vector<std::string>& stages);

}  // namespace doppio
