#pragma once

#include <string>
#include <variant>
#include <vector>

#include "check/check_model.h"
#include "check/check_syntax.h"
#include "import/importing.h"
#include "import/init_job.h"
#include "infer/commands.h"
#include "train/commands.h"

// The flags that say what a job works on: its files, its net, and the results that are wanted. Each
// function throws Error for a value that cannot be honoured.
namespace doppio {

struct SolverFlags {
  std::string path;
  std::string overrides;
  TrainRequest request;
};
SolverFlags SolverFromFlags();

ScoreRequest ScoreFromFlags();
ModelRequest TimingFromFlags();
PredictRequest PredictFromFlags(const std::vector<std::string>& images);
ExportRequest ExportFromFlags();
ImportRequest ImportFromFlags();
InitRequest InitFromFlags(const std::string& folder);

struct SolverCheckFlags {
  SolverFlags solver;
  bool syntax_only = false;
  int ranks = 1;
};
std::variant<ModelCheck, SyntaxCheck, SolverCheckFlags> CheckFromFlags(const World& world);

}  // namespace doppio
