#pragma once

#include <string>
#include <vector>

#include "format/prototxt/solver_definition.h"
#include "runtime/executor.h"
#include "runtime/net.h"
#include "runtime/tester.h"
#include "runtime/train_request.h"

// The checks between building a job's nets and allocating its parameters, which `caffe check`
// shares with the verbs that run nets. None is a collective.
namespace doppio {

// A net, and the pass over it that will run.
struct NetUse {
  Net* net = nullptr;
  PassRequest pass;
  int shard_sums = 0;  // The copies of the gradients in which a rank adds its shards.
};

// Returns how a solver uses its train net (number 0) or one of its test nets in a job of `ranks`
// ranks, whose steps or tests of that net have that many shards.
NetUse SolverUse(const Job& job, const caffe::SolverParameter& solver, Net& net, int number,
                 int ranks, int64_t shards);

struct RunChecks {
  int history_depth = 0;  // The history depth of the solver's update rule.
  bool warns = false;     // Whether to warn of training data that is sorted by label.
  int64_t memory_for_saving = 0;
  std::vector<std::string> blobs;  // The results that the checks consider; if empty, all outputs.
};

// Compiles the Plans, which the job keeps. Throws one Error for the bad labels that a sample of the
// stores shows, and for a need of memory that the host cannot meet.
void CheckBeforeRunning(Job& job, const std::vector<NetUse>& uses, const RunChecks& checks = {});

// Runs CheckBeforeRunning for a solver's nets, the train net first, and checks that their stores'
// shards and classes suit the job. Throws Error.
void CheckBeforeTraining(Job& job, const SolverDefinition& definition,
                         const std::vector<Net*>& nets, int64_t shards, const RunChecks& checks);

// Returns TestNetsOf the solver, and warns if its test_interval finds nothing to test.
std::vector<NetDefinition> ReadTestNets(const Job& job, const SolverDefinition& definition);
// Logs how much of its data each test of `net` reads, in a job of `ranks` ranks.
void LogTestCoverage(const Job& job, Net& net, const TestLength& length, int ranks);

// Throws Error if the train net has no loss.
void RequireLoss(const Net& train);

// Warns of the command line's stages that no layer of the solver's train net mentions.
// Throws Error if that net cannot be read.
void WarnOfUnknownStages(const Job& job, const SolverDefinition& definition,
                         const NetChoice& choice);

// Returns the weight files that a new run starts from: the request's, or else the solver's.
std::vector<std::string> WeightFilesOf(const caffe::SolverParameter& solver,
                                       const TrainRequest& request);

}  // namespace doppio
