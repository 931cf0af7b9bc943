#include "comm/team.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "comm/reduce_options.h"
#include "comm/transport/socket.h"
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

// These two launch ranks, and print "status N." for each.
using Launch = std::string (*)(int ranks);

// The shells wait for each other, so that mpirun does not end a rank over another's status.
std::string OverMpi(int ranks) {
  return test::Mpirun(ranks) +
         fmt::format(R"(sh -c '"$0" "$@"; echo "status $?."; touch ended.$OMPI_COMM_WORLD_RANK; )"
                     R"(until [ $(ls ended.* | wc -l) = {} ]; do sleep 0.02; done')",
                     ranks);
}

std::string OverZeroMq(int ranks) {
  return fmt::format(
      "WORLD_SIZE={0} MASTER_ADDR=127.0.0.1 MASTER_PORT={1} "
      R"(sh -c 'for r in $(seq 0 {2}); do (RANK=$r "$0" "$@"; echo "status $?.") & done; wait')",
      ranks, Socket::Listen({"127.0.0.1", 0}).local().port, ranks - 1);
}

class Launched : public testing::TestWithParam<Launch> {
 protected:
  // `hosts` is empty, or as TEST_HOSTS.
  static std::string Run(int ranks, const std::string& hosts, const std::string& args,
                         const std::string& before = "") {
    const std::string pretend = hosts.empty() ? "" : fmt::format("export TEST_HOSTS={}; ", hosts);
    return Drive(before + pretend + GetParam()(ranks), args).output;
  }

  // Returns the hashes, which all ranks must agree on.
  static std::string ExpectSums(int ranks, const std::string& output) {
    EXPECT_EQ(CountOf(output, "status 0."), ranks) << output;
    const size_t begin = std::min(output.find("hashes "), output.size());
    std::string hashes = output.substr(begin, output.find('\n', begin) - begin);
    EXPECT_TRUE(!hashes.empty() && CountOf(output, hashes) == ranks) << output;
    return hashes;
  }
};
INSTANTIATE_TEST_SUITE_P(Ranks, Launched, testing::Values(OverMpi, OverZeroMq),
                         [](const auto& one) { return one.index == 0 ? "Mpi" : "ZeroMq"; });

TEST_P(Launched, GetTheSameRightBitsInEveryLayoutAndRun) {
  const struct {
    int ranks;
    const char* hosts;
    const char* line;
  } kCases[] = {
      {1, "", "; shared"},
      {2, "", "2 ranks on 1 host"},
      {5, "", "(lo 127.0.0.1): ranks 0-4; shared"},
      {3, "a,b,c", "; adaptive"},
      {4, "a,b,a,a", "Host a (lo 127.0.0.1): ranks 0, 2, 3; hierarchical"},
      {6, "top/s/a,top/t/b,top/s/c,top/t/d,top/t/d,top/s/e",
       "8 uplink crossings before planning, 4"},
      {4, "s/a,t/b,s/c,u/d", "; hierarchical"},
  };
  for (const auto& [ranks, hosts, line] : kCases) {
    const std::string output = Run(ranks, hosts, "sums");
    EXPECT_THAT(output, HasSubstr(line));
    const std::string hashes = ExpectSums(ranks, output);
    if (ranks != 4) continue;
    EXPECT_EQ(ExpectSums(ranks, Run(ranks, hosts, "sums")), hashes);
  }
}

TEST_P(Launched, SendMessagesWhereTheyCannotShareMemory) {
  for (const char* hosts : {"a,a,a", "a,b,a"}) {
    const std::string output =
        Run(3, hosts, "sums", "export TEST_NO_SHARING=1; ulimit -f 4000000; ");
    ExpectSums(3, output);
    EXPECT_THAT(output, HasSubstr("No shared memory for ranks 0"));
  }
}

TEST_P(Launched, AddBetweenHostsWhileTheyCompute) {
  EXPECT_EQ(CountOf(Run(3, "a,b,a", "overlap"), "arrived"), 3);
}

TEST_P(Launched, FailWithStatusOneAndOneMessage) {
  const struct {
    int ranks;
    const char* hosts;
    const char* args;
    const char* report;
  } kCases[] = {
      {1, "", "auto start 0", "everywhere: fault on rank 0"},
      {2, "", "auto start 0", "here: fault on rank 0"},
      {2, "", "auto queued 1", "here: fault on rank 1"},
      {2, "", "root summed 0,1", "everywhere: fault on rank 0"},
      {3, "a,b,c", "root queued 2", "here: fault on rank 2"},
      {3, "", "allreduce end 1", "here: fault on rank 1"},
      {4, "", "allreduce queued 1,3", "here: fault on rank 1"},
      {4, "a,b,c,d", "allreduce queued 2", "here: fault on rank 2"},
      {4, "a,a,b,b", "auto queued 3", "here: fault on rank 3"},
      {4, "a,b,a,b", "auto broadcast 0,1,2,3", "everywhere: fault on rank 0"},
      {4, "", "ring summed 0", "here: fault on rank 0"},
      {7, "", "auto summed 3,5,6", "here: fault on rank 3"},
  };
  for (const auto& [ranks, hosts, args, report] : kCases) {
    const std::string output = Run(ranks, hosts, fmt::format("fail {}", args));
    SCOPED_TRACE(fmt::format("{} ranks, {}:\n{}", ranks, args, output));
    EXPECT_EQ(CountOf(output, "status 1."), ranks);
    EXPECT_EQ(CountOf(output, "report "), 1);
    EXPECT_THAT(output, HasSubstr(report));
  }
}

TEST_P(Launched, NameARankThatIsKilled) {
  for (const char* hosts : {"a,a,a", "b,c,a"}) {
    const std::string output = Run(3, hosts, fmt::format("signal {} 2", SIGKILL));
    EXPECT_EQ(CountOf(output, "status 1."), 2) << output;
    EXPECT_EQ(CountOf(output, "rank 2 on a does not answer: its process has ended"), 1) << output;
  }
}

TEST_P(Launched, NameARankThatIsStuckAndEndIt) {
  for (const auto& [rank, name] : {std::pair(0, "0 on b"), std::pair(2, "2 on a")}) {
    const std::string output = Run(3, "b,c,a", fmt::format("starve {}", rank));
    SCOPED_TRACE(output);
    EXPECT_EQ(CountOf(output, "status 1."), 3);
    EXPECT_EQ(CountOf(output, "error: "), 1);
    EXPECT_THAT(output, HasSubstr(fmt::format("Rank {} has been waiting for data for", name)));
    EXPECT_THAT(output, HasSubstr(fmt::format("error: rank {} is stuck at iteration 7: it has been "
                                              "waiting for data for 1 s",
                                              name)));
  }
}

TEST(Failure, EndsAJobWhoseRanksAllWait) {
  for (const auto& [on_gpu, cause] :
       {std::pair("none", "the job stands still at iteration 7"),
        std::pair("1", "rank 1 on b is stuck at iteration 7: it has been waiting for its GPU")}) {
    const std::string output =
        Drive("TEST_HOSTS=a,b,c " + OverZeroMq(3), fmt::format("standstill {}", on_gpu)).output;
    EXPECT_EQ(CountOf(output, "status 1."), 3) << output;
    EXPECT_EQ(CountOf(output, cause), 1) << output;
  }
}

TEST(Failure, IsNotARankThatIsSlow) {
  const std::string output = Drive(OverZeroMq(2), "slow").output;
  EXPECT_EQ(CountOf(output, "status 0."), 2) << output;
  EXPECT_THAT(output, HasSubstr("writing a snapshot for 1 s without progress; the job waits"));
}

TEST(Team, TakesAnyRanksRequestsToAll) {
  const std::string output = Drive("TEST_HOSTS=a,a,b " + OverZeroMq(3), "requests").output;
  EXPECT_EQ(CountOf(output, "status 0."), 3) << output;
}

TEST(Team, FormsAnewInTheProcessesThatOutliveARank) {
  const std::string output = Drive("TEST_HOSTS=a,b,c,d " + OverZeroMq(4), "regroup").output;
  EXPECT_THAT(output, HasSubstr("rank 3 on d does not answer"));
  EXPECT_EQ(CountOf(output, "status 0."), 3) << output;
}

TEST(Failure, IsReportedOnceUnderPlainMpirun) {
  const struct {
    const char* args;
    const char* report;
  } kCases[] = {
      {"fail auto queued 2", "here: fault on rank 2"},
      {"stuck 1", "here: fault on rank 2"},
      {"stuck 0", "here: fault on rank 2"},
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

// mpirun wakes it before it ends it, and then it blames no other either.
TEST(Failure, NamesAFrozenRank) {
  const auto [status, output] = Drive(test::Mpirun(3), fmt::format("signal {} 1", SIGSTOP));
  EXPECT_EQ(status, 1);
  EXPECT_THAT(output, HasSubstr("does not answer: it has been silent for 1 s"));
  EXPECT_EQ(CountOf(output, "error: rank 1 on"), CountOf(output, "error: ")) << output;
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

TEST(ReduceMethod, CompressesOnlyIfItKnowsHosts) {
  Team team({}, {});
  const ReduceOptions options{ReduceMethod::kRing, Compression::kBf16};
  EXPECT_THAT(test::ErrorOf([&] { return team.UseReduceMethod(options); }),
              HasSubstr("--compress: error: it acts between hosts"));
}

TEST(Team, RefusesSettingsThatNameNothingEvenAlone) {
  EXPECT_THAT(test::ErrorOf([] { const Team team({}, {}, {.interface = "absent0"}); }),
              HasSubstr("has no interface \"absent0\""));
  EXPECT_THAT(test::ErrorOf([] { const Team team({}, {}, {.topology = "absent.conf"}); }),
              HasSubstr("absent.conf"));
}

}  // namespace
}  // namespace doppio
