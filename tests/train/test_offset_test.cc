// When the solver tests.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/tiny_job.h"

namespace doppio::test {
namespace {

TEST(Solver, ShiftsItsTestsByTestOffset) {
  const struct {
    const char* why;
    const char* fields;
    std::vector<int> iterations;
  } kCases[] = {
      {"none", "test_offset: 0", {0, 2, 4, 6}},
      {"the first test stays", "test_offset: 1", {0, 1, 3, 5}},
      {"beyond the interval", "test_offset: 4 test_initialization: false", {4, 6}},
      {"negative", "test_offset: -1 test_initialization: false", {1, 3, 5}},
  };
  const TinyJob job;
  for (const auto& [why, fields, iterations] : kCases) {
    const std::string log = job.Train("run", fmt::format("test_interval: 2 {}", fields));
    std::vector<int> tested;
    for (int t = 0; t <= 6; ++t) {
      if (CountOf(log, fmt::format("Iteration {}, Testing net", t)) > 0) tested.push_back(t);
    }
    EXPECT_EQ(tested, iterations) << why;
  }
}

}  // namespace
}  // namespace doppio::test
