#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "train/job.h"

// What `caffe train`, `test`, `time` and `check` do. Every rank calls them alike. All throw Error.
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
  bool resume = false;  // A snapshot under the solver's prefix comes before those two.
};
// Calls `on_start` once all is ready for the first step.
void Train(Job& job, const SolverDefinition& definition, const TrainRequest& request,
           const std::function<void()>& on_start);

struct ModelRequest {
  std::string model;
  std::vector<std::string> weights;
  int iterations = 1;
  bool train_phase = false;
  NetChoice choice;
};
void Score(Job& job, const ModelRequest& request);
void Time(Job& job, const ModelRequest& request);

struct ModelCheck {
  ModelRequest model;
  std::map<std::string, Shape> input_shapes;
  bool json = false;
};
// Prints the net's shapes, parameters, FLOPs and memory. It allocates nothing on the device.
void CheckModel(Job& job, const ModelCheck& request);

// Throws one Error with all the problems that a job of `ranks` ranks would meet before its first
// step. It writes nothing. Requires: the team has that many ranks, or one.
void CheckTraining(Job& job, const SolverDefinition& definition, const TrainRequest& request,
                   int ranks);
// The same for the solver's own fields; it opens no file.
void CheckSolverFields(const Job& job, const SolverDefinition& definition);

}  // namespace doppio
