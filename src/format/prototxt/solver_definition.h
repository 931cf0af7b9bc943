#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "caffe.pb.h"
#include "format/prototxt/net_definition.h"
#include "format/prototxt/text_origin.h"

namespace doppio {

struct SolverDefinition {
  caffe::SolverParameter solver;
  TextOrigin origin;  // A field set by the overrides is placed at "--set".
  std::string path;
  // The overrides gave train_net or train_net_param, so the file's net or net_param only tests.
  bool shared_net_only_tests = false;
  // Warnings about settings in the file or the overrides that have no effect.
  std::vector<std::string> notices;
  // The iterations of one pass over the training data. It is 0 until a job has measured it.
  double epoch_iterations = 0;
};

// Reads a solver prototxt and turns `solver_type` into `type`. Each field written in `overrides`,
// also in prototxt syntax, replaces that of the file: a repeated field's values are replaced, not
// extended. Throws Error.
SolverDefinition ReadSolver(const std::string& path, const std::string& overrides = "");
// Reads a solver like ReadSolver, but does not expand a leading "~" in snapshot_prefix.
SolverDefinition ReadSolverAsWritten(const std::string& path, const std::string& overrides = "");

// Returns the solver's train net with its layers selected. `stages` and `level` come from the
// command line. Throws Error.
NetDefinition TrainNetOf(const SolverDefinition& definition, const std::vector<std::string>& stages,
                         std::optional<int> level);

// Returns the solver's test nets in Caffe's order, with their layers selected. Throws Error.
std::vector<NetDefinition> TestNetsOf(const SolverDefinition& definition);

// Whether the solver has an interval for tests and a net for them, but leaves test_iter out. Each
// test then takes every record once.
bool TestsWholeSets(const SolverDefinition& definition);

// Whether the solver asks for any kind of snapshot.
bool WantsSnapshots(const caffe::SolverParameter& solver);
// Returns the minutes between rolling snapshots, or 0 if there are none.
float RollingMinutes(const caffe::SolverParameter& solver);

}  // namespace doppio
