#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/buffer.h"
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
  if (decision.share.spare) text += " spare";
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
      {"fewer threads than cores", {.cores = four, .threads = 3}, "3 spare"},
      {"free cores, but no time on them", {.cores = four, .quota = 3.5, .threads = 3}, "3"},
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
       "1 on 2,3,6,7 spare"},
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

TEST(DecidePinning, PinsOnlyThreadsThatFillTheirCores) {
  const Cores four = {{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  const Cores two = {{0}, {1}};
  const struct {
    const char* why;
    CoreFacts facts;
    const char* threads_and_helpers;
  } kCases[] = {
      {"one rank", {.cores = two}, "[[0, 1], [1]] [0, 1]"},
      {"a free core, which a second job may take", {.cores = four, .threads = 3}, "[] []"},
      {"one thread must not take core 0", {.cores = two, .threads = 1}, "[] []"},
      {"a thread for each hyperthread", {.cores = four, .threads = 8}, "[] []"},
      {"a quota, so the cores are shared", {.cores = four, .quota = 2, .threads = 4}, "[] []"},
      {"mpirun -n 2",
       {.cores = four, .default_binding = true, .local_rank = 1, .local_size = 2},
       "[[2, 3, 6, 7], [3, 7]] [2, 3, 6, 7]"},
      {"helpers get more than one core",
       {.cores = two, .host_cpus = 2, .local_rank = 1, .local_size = 2},
       "[[1]] [0, 1]"},
      {"cores that do not divide", {.cores = four, .local_size = 3}, "[] []"},
      {"a socket each",
       {.cores = two, .host_cpus = 4, .local_rank = 1, .local_size = 2},
       "[[0, 1], [1]] [0, 1]"},
      {"two ranks on each socket", {.cores = two, .host_cpus = 4, .local_size = 4}, "[] []"},
      {"OMP_PROC_BIND", {.cores = two, .left_to_openmp = true}, "[] [0, 1]"},
  };
  for (const auto& [why, facts, expected] : kCases) {
    const Pinning pinning = DecidePinning(facts);
    EXPECT_EQ(fmt::format("{} {}", pinning.threads, pinning.helpers), expected) << why;
    EXPECT_NE(pinning.threads.empty(), pinning.why_not.empty()) << why;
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

TEST(Topology, KeepsTheCoresOfANumaNodeTogether) {
  const test::TempDir root;
  for (int cpu = 0; cpu < 4; ++cpu) {
    WriteDeep(root, fmt::format("sys/devices/system/cpu/cpu{}/node{}", cpu, cpu % 2), "");
  }
  EXPECT_EQ(GroupByCore({0, 1, 2, 3}, root.path()), (Cores{{0}, {2}, {1}, {3}}));
}

// Four cores of two CPUs each, whose numbers alternate between two caches of level 3.
void WriteCaches(const test::TempDir& root) {
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
    const std::string core = fmt::format("{}-{}\n", cpu / 2 * 2, cpu / 2 * 2 + 1);
    WriteDeep(root, folder + "topology/thread_siblings_list", core);
    for (const auto& [index, level, size] :
         {std::tuple{0, "1", "32K"}, {1, "1", "32K"}, {2, "2", "512K"}, {3, "3", "2048K"}}) {
      const std::string cache = fmt::format("{}cache/index{}/", folder, index);
      WriteDeep(root, cache + "level", level);
      WriteDeep(root, cache + "size", size);
      const std::string cluster = cpu / 2 % 2 == 0 ? "0-1,4-5\n" : "2-3,6-7\n";
      WriteDeep(root, cache + "shared_cpu_list", index == 3 ? cluster : core);
    }
  }
}

TEST(Topology, KeepsTheCoresOfALastLevelCacheTogether) {
  const test::TempDir root;
  WriteCaches(root);
  EXPECT_EQ(GroupByCore({0, 1, 2, 4, 6}, root.path()), (Cores{{0, 1}, {4}, {2}, {6}}));
}

TEST(Topology, FindsACoresShareOfItsCaches) {
  const test::TempDir root;
  WriteCaches(root);
  EXPECT_EQ(CachesOf(3, root.path()).own_bytes, 512 << 10);
  EXPECT_EQ(CachesOf(3, root.path()).shared_bytes, 1024 << 10);
  EXPECT_EQ(CachesOf(3, root.Path("absent")).own_bytes, 0);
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
std::string ProbeCores(const std::string& prefix, const std::string& threads = "") {
  const test::TempDir dir;
  const std::string command = fmt::format(
      "unset OMP_NUM_THREADS OMP_PROC_BIND OMP_PLACES; {} '{}' {}", prefix, WORLD_PROBE, threads);
  return test::RunShell(dir.path(), command).output;
}

TEST(ClaimCores, PrefersTheFlagToTheVariable) {
  EXPECT_THAT(ProbeCores("OMP_NUM_THREADS=3,2"), HasSubstr("threads 3,"));
  EXPECT_THAT(ProbeCores("OMP_NUM_THREADS=3", "5"), HasSubstr("threads 5,"));
  EXPECT_THAT(ProbeCores("OMP_NUM_THREADS=many"), HasSubstr("OMP_NUM_THREADS: error: \"many\""));
  EXPECT_THAT(ProbeCores("", "0"), HasSubstr("--threads: error: \"0\""));
}

TEST(ClaimCores, UsesTheMachineUnderMpirunAsAPlainStartDoes) {
  const std::string plain = ProbeCores("");
  ASSERT_THAT(plain, HasSubstr("rank 0 of 1"));
  EXPECT_THAT(ProbeCores(test::Mpirun(1)), HasSubstr(plain));
  EXPECT_THAT(ProbeCores(test::Mpirun(1) + "sh -c '\"$0\"; true'"), HasSubstr(plain));
  // Threads that outnumber even the wider binding must not restart the program for ever.
  EXPECT_THAT(ProbeCores(test::Mpirun(1), "4000"), HasSubstr("threads 4000,"));
  EXPECT_THAT(ProbeCores("OMP_PROC_BIND=true"), HasSubstr(plain.substr(0, plain.find(','))));
}

TEST(ClaimCores, StaysWithinATasksetOnMpirun) {
  const int cpu = AllowedCpus(0).back();
  const std::string output = ProbeCores(fmt::format("taskset -c {} {}", cpu, test::Mpirun(2)));
  EXPECT_EQ(test::CountOf(output, fmt::format("of 2: threads 1, cpus {}.", cpu)), 2) << output;
}

TEST(ClaimCores, KeepsHydrasSocketAcrossARestartAndGivesABoundRankItsCores) {
  const test::TempDir dir;
  if (test::RunShell(dir.path(), "command -v mpirun.mpich").status != 0) {
    GTEST_SKIP() << "needs MPICH's mpirun";
  }
  const std::string hydra = "mpirun.mpich -host 127.0.0.1 -n 2";
  EXPECT_EQ(test::CountOf(ProbeCores(hydra, "4000"), "of 2: threads 4000,"), 2);
  if (GroupByCore(AllowedCpus(0)).size() < 2) GTEST_SKIP() << "needs two cores";
  EXPECT_THAT(ProbeCores(hydra + " -bind-to core"), HasSubstr("of 2: threads 1, cpus"));
  EXPECT_THAT(ProbeCores(hydra + " -bind-to core", "64"), HasSubstr("but is bound to CPU"));
}

TEST(ChosenThreads, AreNotTheOneThatTorchrunMadeUp) {
  const test::TempDir dir;
  const std::string script =
      "OMP_NUM_THREADS=1 TORCHELASTIC_RUN_ID=x RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 "
      "MASTER_ADDR=127.0.0.1 MASTER_PORT=1 \"$@\"; true";
  const std::string torchrun = "sh " + dir.Write("torchrun", script);
  const auto passed_over = HasSubstr("OMP_NUM_THREADS=1 is only torchrun's default");
  EXPECT_THAT(ProbeCores(torchrun), passed_over);
  EXPECT_THAT(ProbeCores("OMP_NUM_THREADS=1 " + torchrun), testing::Not(passed_over));
  EXPECT_THAT(ProbeCores("sh " + dir.Write("by_hand", script)), testing::Not(passed_over));
}

TEST(ClaimCores, KeepsAnExplicitBindingAndWarnsIfItIsTooNarrow) {
  if (AllowedCpus(0).size() < 2) GTEST_SKIP() << "needs two CPUs";
  const std::string output = ProbeCores(test::Mpirun(1) + "--bind-to hwthread", "2");
  EXPECT_THAT(output, testing::ContainsRegex("threads 2, cpus [0-9]+\\."));
  EXPECT_THAT(output, HasSubstr("has 2 threads but is bound to CPU"));
}

TEST(PinThreads, LeavesHelpersAllTheCores) {
  const Cores cores = GroupByCore(AllowedCpus(0));
  if (cores.size() < 2 || CpuQuota().value_or(2) < 2) GTEST_SKIP() << "needs two cores";
  const int first = cores[0][0];
  const int second = cores[1][0];
  const std::string both = fmt::format("{},{}", std::min(first, second), std::max(first, second));
  const std::string taskset = "taskset -c " + both + " ";
  const auto placed = [&](const auto& last_thread) {
    return HasSubstr(fmt::format("Last thread on {}, helper on {}.", last_thread, both));
  };
  EXPECT_THAT(ProbeCores(taskset), placed(second));
  EXPECT_THAT(ProbeCores(taskset, "1"), placed(both));
  EXPECT_THAT(ProbeCores("OMP_PROC_BIND=false " + taskset), placed(both));
  EXPECT_THAT(ProbeCores(fmt::format("OMP_PLACES='{{{}}},{{{}}}' {}", second, first, taskset)),
              placed(first));
  const std::string ranks = ProbeCores(taskset + test::Mpirun(2));
  EXPECT_THAT(ranks, testing::AllOf(placed(first), placed(second)));
}

// The kernel puts a page on the NUMA node of the thread that touches it first.
TEST(PinThreads, DecidesWhereBuffersLieSinceNewOnesHaveNoPages) {
  const Buffer buffer(64 * int64_t{getpagesize()});
  std::vector<unsigned char> resident(64, 1);
  ASSERT_EQ(mincore(buffer.data(), buffer.size(), resident.data()), 0);
  EXPECT_THAT(resident, testing::Each(0));
}

}  // namespace
}  // namespace doppio
