// replica_driver FIELDS...: trains solver.prototxt once with each set of fields. Each rank writes
// its own copy of the weights to weights.RANK, exactly and as one line for each run.

#include <fstream>
#include <string>

#include "doppio/solver.h"

int main(int argc, char** argv) {
  namespace api = doppio::api;
  const api::Session session({.logging = api::Logging::kWarnings});
  std::ofstream file("weights." + std::to_string(session.rank()));
  for (int run = 1; run < argc; ++run) {
    api::Solver solver(session, "solver.prototxt", {.overrides = argv[run]});
    solver.Step(4);
    for (const std::string& layer : solver.train_net().layer_names()) {
      for (const api::Blob& blob : solver.train_net().Parameters(layer)) {
        for (const float value : blob.values) file << std::hexfloat << value << ' ';
      }
    }
    file << '\n';
  }
}
