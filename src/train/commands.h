#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "train/job.h"

// What the verbs of `caffe` do with a job. Every rank calls them alike. All throw Error.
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
  std::string report_dir;
};
struct TrainResult {
  bool terminated = false;  // SIGTERM has stopped the job before its end.
};
// Calls `on_start` once all is ready for the first step.
TrainResult Train(Job& job, const SolverDefinition& definition, const TrainRequest& request,
                  const std::function<void()>& on_start);

struct ModelRequest {
  std::string model;
  std::vector<std::string> weights;
  int iterations = 1;
  bool train_phase = false;
  NetChoice choice;
};
void Time(Job& job, const ModelRequest& request);

struct ScoreRequest {
  ModelRequest model;
  bool one_pass = false;  // In place of a number of iterations.
  bool per_class = false;
  std::string confusion;  // A file for the matrix.
  std::string classes;    // A file of their names.
};
void Score(Job& job, const ScoreRequest& request);

// A trained net as it runs on new data. These verbs need a team of one.
struct DeployRequest {
  ModelRequest model;
  std::vector<std::string> outputs;
  std::map<std::string, Shape> input_shapes;
  std::optional<bool> rgb;
  std::string classes;
};

struct PredictRequest {
  DeployRequest net;
  std::vector<std::string> images;
  int top = 5;
  bool json = false;
};
// Prints the classes of all images that can be read, and then throws if some cannot.
void Predict(Job& job, const PredictRequest& request);

struct ExportRequest {
  DeployRequest net;
  std::string output;
  bool fold_batch_norm = false;
  bool preprocess = true;
};
void Export(Job& job, const ExportRequest& request);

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
