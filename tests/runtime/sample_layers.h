#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "doppio/solver.h"
#include "support/temp_dir.h"

// Host layers for tests, which the session registers:
//   Pass    copies each bottom to its top. Its param_str may name a fault to commit.
//   Drift   y = gain * x + (the Forward calls before this one) / 10, where the gain is learnt.
//   Choose  keeps the rows of both bottoms where the second is positive.
//   Bars    a source of one row of ones, whose length is BarLength.
//   Squares a loss: half the sum of the squares of its bottom.
namespace doppio::test {

using Floats = std::vector<float>;

// The one session of this process, on all its ranks.
const api::Session& SharedSession();

struct Calls {
  int setup = 0;
  int reshape = 0;
  int forward = 0;
  int backward = 0;

  bool operator==(const Calls&) const = default;
};
// Those of the last layer of that name to be set up.
Calls CallsOf(const std::string& layer);

inline int64_t BarLength(int call, int rank) { return 1 + call + 3 * rank; }

api::Net NetOf(const std::string& text, const api::NetOptions& options = {});
// Plain SGD without snapshots, unless `fields` says otherwise.
api::Solver SolverOf(const std::string& net, const std::string& fields,
                     api::SolverOptions options = {});

// Uniform between -1 and 1.
Floats SomeFloats(int64_t count, uint64_t seed);
// The values of all parameters, layer after layer.
Floats AllWeights(const api::Net& net);

}  // namespace doppio::test
