#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "support/process.h"
#include "support/temp_dir.h"
#include "world/core_policy.h"
#include "world/topology.h"

namespace doppio {
namespace {

using testing::HasSubstr;

std::string Describe(const CoreDecision& decision) {
  std::string text = std::to_string(decision.share.threads);
  if (!decision.bind_to.empty()) text += fmt::format(" on {}", fmt::join(decision.bind_to, ","));
  if (decision.share.oversubscribed) text += " oversubscribed";
  if (decision.too_narrow) text += " narrow";
  return text;
}

TEST(DecideCores, GivesEachRankItsShare) {
  const Cores four = {{0, 4}, {1, 5}, {2, 6}, {3, 7}};  // With two hyperthreads each.
  const Cores one = {{0, 4}};
  const struct {
    const char* why;
    CoreFacts facts;
    const char* decision;
  } kCases[] = {
      {"hyperthreads count once", {.cores = four}, "4"},
      {"the user's number stands", {.cores = four, .threads = 9}, "9 oversubscribed"},
      {"a quota rounds down", {.cores = four, .quota = 2.5}, "2"},
      {"a quota below one CPU", {.cores = four, .quota = 0.5}, "1 oversubscribed"},
      {"ranks share the quota", {.cores = four, .quota = 2, .local_size = 2}, "1"},
      {"unbound ranks share the host", {.cores = four, .host_cpus = 8, .local_size = 2}, "2"},
      {"mpirun -n 1", {.cores = four, .default_binding = true}, "4 on 0,1,2,3,4,5,6,7"},
      {"mpirun -n 2",
       {.cores = four, .default_binding = true, .local_rank = 1, .local_size = 2},
       "2 on 2,3,6,7"},
      {"cores that do not divide",
       {.cores = four, .default_binding = true, .local_rank = 2, .local_size = 3},
       "1 on 2,3,6,7"},
      {"more threads than a slice has",
       {.cores = four, .default_binding = true, .local_size = 2, .threads = 3},
       "3 on 0,1,2,3,4,5,6,7 oversubscribed"},
      {"more ranks than cores",
       {.cores = four, .default_binding = true, .local_size = 5},
       "1 on 0,1,2,3,4,5,6,7 oversubscribed"},
      {"--bind-to core", {.cores = one, .host_cpus = 8, .local_size = 2}, "1"},
      {"--bind-to core with threads",
       {.cores = one, .host_cpus = 8, .threads = 3},
       "3 oversubscribed narrow"},
      {"a socket each", {.cores = four, .host_cpus = 16, .local_size = 2}, "4"},
      {"three ranks on two sockets", {.cores = four, .host_cpus = 16, .local_size = 3}, "2"},
      {"--cpu-set", {.cores = four, .shared_cores = true, .host_cpus = 64, .local_size = 2}, "2"},
  };
  for (const auto& [why, facts, decision] : kCases) {
    EXPECT_EQ(Describe(DecideCores(facts)), decision) << why;
  }
}

void WriteDeep(const test::TempDir& root, const std::string& name, std::string_view content) {
  std::filesystem::create_directories(std::filesystem::path(root.Path(name)).parent_path());
  root.Write(name, content);
}

TEST(Topology, GroupsCpusByCoreAndSocket) {
  const test::TempDir root;
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/topology/", cpu);
    WriteDeep(root, folder + "physical_package_id", std::to_string(cpu % 2));
    WriteDeep(root, folder + "thread_siblings_list", fmt::format("{},{}", cpu % 4, cpu % 4 + 4));
  }
  EXPECT_EQ(GroupByCore({0, 1, 2, 4, 5, 7}, root.path()), (Cores{{0, 4}, {2}, {1, 5}, {7}}));
  EXPECT_EQ(GroupByCore({0, 4}, root.Path("absent")), (Cores{{0}, {4}}));
}

TEST(Topology, FindsTheTightestQuota) {
  const test::TempDir root;
  WriteDeep(root, "proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n0::/pod/job\n");
  WriteDeep(root, "sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  WriteDeep(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  WriteDeep(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CpuQuota(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(CpuQuota(root.path()), 2.5);
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "150000\n");
  EXPECT_EQ(CpuQuota(root.path()), 1.5);
}

// Runs the probe after `prefix`.
std::string Probe(const std::string& prefix, const std::string& threads = "") {
  const test::TempDir dir;
  const std::string command = fmt::format(
      "unset OMP_NUM_THREADS OMP_PROC_BIND OMP_PLACES; {} '{}' {}", prefix, WORLD_PROBE, threads);
  return test::RunShell(dir.path(), command).output;
}

TEST(ClaimCores, PrefersTheFlagToTheVariable) {
  EXPECT_THAT(Probe("OMP_NUM_THREADS=3,2"), HasSubstr("threads 3,"));
  EXPECT_THAT(Probe("OMP_NUM_THREADS=3", "5"), HasSubstr("threads 5,"));
  EXPECT_THAT(Probe("OMP_NUM_THREADS=many"), HasSubstr("OMP_NUM_THREADS: error: \"many\""));
  EXPECT_THAT(Probe("", "0"), HasSubstr("--threads: error: \"0\""));
}

TEST(ClaimCores, UsesTheMachineUnderMpirunAsAPlainStartDoes) {
  const std::string plain = Probe("");
  ASSERT_THAT(plain, HasSubstr("rank 0 of 1"));
  EXPECT_THAT(Probe(test::Mpirun(1)), HasSubstr(plain));
  EXPECT_THAT(Probe(test::Mpirun(1) + "sh -c '\"$0\"; true'"), HasSubstr(plain));
  // Threads that outnumber even the wider binding must not restart the program for ever.
  EXPECT_THAT(Probe(test::Mpirun(1), "4000"), HasSubstr("threads 4000,"));
  EXPECT_THAT(Probe("OMP_PROC_BIND=true"), HasSubstr(plain.substr(0, plain.find(','))));
}

TEST(ClaimCores, StaysWithinATasksetOnMpirun) {
  const int cpu = AllowedCpus(0).back();
  const std::string output = Probe(fmt::format("taskset -c {} {}", cpu, test::Mpirun(2)));
  EXPECT_EQ(test::CountOf(output, fmt::format("of 2: threads 1, cpus {}.", cpu)), 2) << output;
}

TEST(ClaimCores, KeepsAnExplicitBindingAndWarnsIfItIsTooNarrow) {
  if (AllowedCpus(0).size() < 2) GTEST_SKIP() << "needs two CPUs";
  const std::string output = Probe(test::Mpirun(1) + "--bind-to hwthread", "2");
  EXPECT_THAT(output, testing::ContainsRegex("threads 2, cpus [0-9]+\\."));
  EXPECT_THAT(output, HasSubstr("has 2 threads but is bound to CPU"));
}

}  // namespace
}  // namespace doppio
