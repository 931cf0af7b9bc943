#pragma once

#include <optional>
#include <string>
#include <vector>

#include "train/job.h"

// What `caffe train`, `test` and `time` do. Every rank calls them alike. All throw Error.
namespace doppio {

struct SolverDefinition;

// Which layers of a net file to use.
struct NetChoice {
  std::vector<std::string> stages;
  std::optional<int> level;
};

struct TrainRequest {
  std::vector<std::string> weights;
  std::string snapshot;
  NetChoice choice;
};
void Train(Job& job, const SolverDefinition& definition, const TrainRequest& request);

struct ModelRequest {
  std::string model;
  std::vector<std::string> weights;
  int iterations = 1;
  bool train_phase = false;
  NetChoice choice;
};
void Score(Job& job, const ModelRequest& request);
void Time(Job& job, const ModelRequest& request);

}  // namespace doppio
