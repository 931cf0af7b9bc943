#pragma once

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
  std::vector<std::string> notices;  // What the file and the overrides say to no effect.
};

// Reads a solver prototxt and turns `solver_type` into `type`. Each field written in `overrides`,
// also in prototxt syntax, replaces that of the file: a repeated field's values are replaced, not
// extended. Throws Error.
SolverDefinition ReadSolver(const std::string& path, const std::string& overrides = "");
// The same, but a leading "~" in snapshot_prefix is not expanded.
SolverDefinition ReadSolverAsWritten(const std::string& path, const std::string& overrides = "");

// The solver's train net, its layers selected. `stages` and `level` come from the command line.
// Throws Error.
NetDefinition TrainNetOf(const SolverDefinition& definition, const std::vector<std::string>& stages,
                         std::optional<int> level);

// Its test nets in Caffe's order, one for each test_iter, their layers selected. Throws Error.
std::vector<NetDefinition> TestNetsOf(const SolverDefinition& definition);

// False if the solver turns all of them off.
bool WantsSnapshots(const caffe::SolverParameter& solver);
// The interval of the rolling snapshot, or 0 if there is none.
float RollingMinutes(const caffe::SolverParameter& solver);

}  // namespace doppio
