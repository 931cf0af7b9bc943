// memory_driver FIELDS [SNAPSHOT]: trains TinyJob's solver from MemoryData layers, on any number of
// ranks, first step by step and then to the end.

#include <cstdio>

#include "api/api_support.h"
#include "doppio/solver.h"

int main(int argc, char** argv) {
  namespace api = doppio::api;
  using doppio::test::TinyArrays;
  const TinyArrays train = TinyArrays::Train();
  const TinyArrays test = TinyArrays::Test();
  const api::Session session(doppio::test::TestSession(api::Logging::kProgress));
  try {
    api::Solver solver(session, "solver.prototxt",
                       {.snapshot = argc > 2 ? argv[2] : "", .overrides = argv[1]});
    solver.train_net().SetMemoryData("data", train.records, train.labels);
    solver.test_net().SetMemoryData("data", test.records, test.labels);
    solver.Step();
    solver.Step();
    solver.Solve();
    return 0;
  } catch (const api::Error& error) {
    std::fprintf(stderr, "rank %d of %d: %s\n", session.rank(), session.ranks(), error.what());
    return 1;
  }
}
