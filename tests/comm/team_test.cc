#include "comm/team.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "comm/reducer.h"
#include "support/expect_error.h"
#include "support/process.h"
#include "support/temp_dir.h"

namespace doppio {
namespace {

using test::CountOf;
using testing::HasSubstr;

test::ProcessResult Drive(const std::string& prefix, const std::string& args) {
  const test::TempDir dir;
  return test::RunShell(dir.path(), fmt::format("{} '{}' {}", prefix, TEAM_DRIVER, args));
}

class Collectives : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Ranks, Collectives, testing::Values(1, 2, 3, 4, 7));

TEST_P(Collectives, GiveTheSameRightBitsOnEveryRankAndRun) {
  const int ranks = GetParam();
  const auto [status, output] = Drive(test::Mpirun(ranks), "sums");
  ASSERT_EQ(status, 0) << output;
  const size_t begin = output.find("hashes ");
  ASSERT_NE(begin, std::string::npos) << output;
  const std::string hashes = output.substr(begin, output.find('\n', begin) - begin);
  EXPECT_EQ(CountOf(output, hashes), ranks) << output;
  EXPECT_EQ(CountOf(Drive(test::Mpirun(ranks), "sums").output, hashes), ranks);
}

TEST(Failure, EndsEveryRankWithStatusOneAndOneMessage) {
  const struct {
    int ranks;
    const char* args;
    const char* report;
  } kCases[] = {
      {1, "auto start 0", "everywhere: fault on rank 0"},
      {2, "auto start 0", "here: fault on rank 0"},
      {2, "auto queued 1", "here: fault on rank 1"},
      {2, "root summed 0,1", "everywhere: fault on rank 0"},
      {3, "root queued 2", "here: fault on rank 2"},
      {3, "allreduce end 1", "here: fault on rank 1"},
      {4, "allreduce queued 1,3", "here: fault on rank 1"},
      {4, "auto broadcast 0,1,2,3", "everywhere: fault on rank 0"},
      {4, "root summed 0", "here: fault on rank 0"},
      {7, "auto summed 3,5,6", "here: fault on rank 3"},
      {7, "allreduce start 6", "here: fault on rank 6"},
  };
  for (const auto& [ranks, args, report] : kCases) {
    // The shell shows each rank's status, and keeps mpirun from ending the others over it.
    const std::string output =
        Drive(test::Mpirun(ranks) + R"(sh -c '"$0" "$@"; echo "status $?."')",
              fmt::format("fail {}", args))
            .output;
    SCOPED_TRACE(fmt::format("{} ranks, {}:\n{}", ranks, args, output));
    EXPECT_EQ(CountOf(output, "status 1."), ranks);
    EXPECT_EQ(CountOf(output, "report "), 1);
    EXPECT_THAT(output, HasSubstr(report));
  }
}

TEST(Failure, IsReportedOnceUnderPlainMpirun) {
  const struct {
    const char* args;
    const char* report;
  } kCases[] = {
      {"fail auto queued 2", "here: fault on rank 2"},
      {"stuck 1", "here: fault on rank 2"},  // Rank 0 decides without rank 1.
      {"stuck 0", "here: fault on rank 2"},  // Rank 2 decides by itself.
      {"mismatch", "everywhere: error: the ranks are out of step"},
      {"leave", "here: error: the ranks are out of step"},
  };
  for (const auto& [args, report] : kCases) {
    const auto [status, output] = Drive(test::Mpirun(3), args);
    SCOPED_TRACE(fmt::format("{}:\n{}", args, output));
    EXPECT_EQ(status, 1);
    EXPECT_EQ(CountOf(output, "report "), 1);
    EXPECT_THAT(output, HasSubstr(report));
  }
}

TEST(Team, RefusesAWorldThatMpiDoesNotSee) {
  const auto [status, output] =
      Drive(test::Mpirun(1) + "env OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=4", "sums");
  EXPECT_EQ(status, 1);
  EXPECT_THAT(output, HasSubstr("rank 0 of 4, but its MPI sees rank 0 of 1"));
}

TEST(ReduceMethod, NcclNeedsGpus) {
  Team team({}, {});
  EXPECT_THAT(test::ErrorOf([&] { return team.UseReduceMethod({ParseReduceMethod("nccl")}); }),
              HasSubstr("--reduce=nccl: error: NCCL adds gradients on GPUs"));
}

TEST(ReduceMethod, IsParsedAndResolved) {
  EXPECT_EQ(ReducerName(ParseReduceMethod("root"), {.size = 4}), "root");
  EXPECT_EQ(ReducerName(ParseReduceMethod("allreduce"), {.size = 4}), "allreduce");
  EXPECT_EQ(ReducerName(ParseReduceMethod("auto"), {.size = 4}), "slices");
  EXPECT_EQ(ReducerName(ParseReduceMethod("auto"), {.size = 64}), "allreduce");
  EXPECT_THAT(test::ErrorOf([] { return ParseReduceMethod("all_reduce"); }),
              HasSubstr("did you mean \"allreduce\"?"));
}

}  // namespace
}  // namespace doppio
