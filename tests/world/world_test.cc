#include "world/world.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <set>

#include "support/expect_error.h"
#include "support/process.h"
#include "support/temp_dir.h"
#include "variables.h"
#include "world/mpirun_binding.h"
#include "world/open_mpi.h"

namespace doppio {
namespace {

using test::Variables;
using testing::ElementsAre;
using testing::HasSubstr;

std::string Mpirun(std::string_view more) {
  return fmt::format(
      "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
      "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_RANK=3 {}",
      more);
}

std::string Srun(std::string_view more) {
  return fmt::format(
      "SLURM_JOB_ID=7 SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 "
      "SLURM_LOCALID=1 "
      "SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=2 {}",
      more);
}

std::string SrunOnTwoNodes(std::string_view more) {
  return Srun(
      fmt::format("SLURM_STEP_TASKS_PER_NODE=1(x2) SLURM_LOCALID=0 SLURM_NODEID=1 "
                  "SLURM_STEP_NODELIST=gpu[09-10] {}",
                  more));
}

std::string Hydra(std::string_view more) {
  return fmt::format("PMI_FD=6 PMI_RANK=2 PMI_SIZE=4 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2 {}", more);
}

std::string ByHand(std::string_view more) {
  return fmt::format("RANK=5 WORLD_SIZE=8 MASTER_ADDR=a MASTER_PORT=1234 {}", more);
}

std::string Torchrun(std::string_view more) {
  return ByHand(
      fmt::format("LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 TORCHELASTIC_RUN_ID=x "
                  "TORCHELASTIC_RESTART_COUNT=0 TORCHELASTIC_USE_AGENT_STORE=True {}",
                  more));
}

std::string Launch(std::string_view more) {
  return ByHand(fmt::format("LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 DOPPIO_LAUNCH=1 {}", more));
}

const std::string kShell = "SLURM_PTY_PORT=1 SLURM_PROCID=0 SLURM_LOCALID=0 ";

World Detect(const std::string& variables) { return DetectWorld(Variables(variables)); }

TEST(DetectWorld, FindsTheInnermostLauncher) {
  constexpr const char* kAlone = "no launcher: 0/1, here 0/1";
  constexpr const char* kMpirun = "Open MPI's mpirun: 3/4, here 1/2";
  constexpr const char* kHydra = "Hydra's mpirun: 2/4, here 0/2";
  constexpr const char* kSrun = "srun --mpi=none: 1/2, here 1/2";
  constexpr const char* kTorchrun = "torchrun: 5/8, here 1/4";
  constexpr const char* kByHand = "RANK and WORLD_SIZE: 5/8, here -1/0";
  const struct {
    const char* why;
    std::string variables;
    const char* world;
  } kCases[] = {
      {"a plain start", "", kAlone},
      {"empty variables", "WORLD_SIZE= OMPI_COMM_WORLD_SIZE=", kAlone},
      {"mpirun", Mpirun(""), kMpirun},
      {"mpirun in an allocation", Srun(Mpirun("")), kMpirun},
      {"mpirun on fewer nodes than its daemons", Srun(Mpirun("SLURM_STEP_NUM_TASKS=9")), kMpirun},
      {"a wrapper copies MPI's numbers", Mpirun(ByHand("RANK=3 WORLD_SIZE=4")), kMpirun},
      {"mpirun in a pod that is a world of 1", Mpirun("RANK=0 WORLD_SIZE=1"), kMpirun},
      {"mpirun in the first of two pods", Mpirun(ByHand("RANK=0 WORLD_SIZE=2")), kMpirun},
      {"mpirun in a pod with a table", Mpirun("RANK_TABLE_FILE=t RANK_ID=job-0"), kMpirun},
      {"Hydra", Hydra(""), kHydra},
      {"Hydra in an allocation", Srun(Hydra("PMIX_RANK=1")), kHydra},
      {"Hydra -n 1", "PMI_FD=6 PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1",
       "Hydra's mpirun: 0/1, here 0/1"},
      {"a step smaller than its allocation", Srun("PMIX_RANK=1"), "srun --mpi=pmix: 1/2, here 1/2"},
      {"the last of uneven nodes",
       Srun("PMIX_RANK=9 SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=11 SLURM_NODEID=2 "
            "SLURM_STEP_TASKS_PER_NODE=4(x2),3"),
       "srun --mpi=pmix: 9/11, here 1/3"},
      {"pmi2", Srun("PMI_FD=6 PMI_RANK=1 PMI_SIZE=2"), "srun --mpi=pmi2: 1/2, here 1/2"},
      {"no plug-in", Srun(""), kSrun},
      {"a plug-in that we do not speak", Srun("PMI_RANK=1 PMI_SIZE=2"), kSrun},
      {"a batch script exports the size", Srun("WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=1"), kSrun},
      {"srun in a world of 1", Srun("RANK=0 WORLD_SIZE=1"), kSrun},
      {"a wrapper numbers srun's tasks anew", Srun(ByHand("RANK=0 WORLD_SIZE=2")),
       "RANK and WORLD_SIZE: 0/2, here -1/0"},
      {"a batch script", "SLURM_NTASKS=8 SLURM_PROCID=0", kAlone},
      {"salloc's shell", Srun("SLURM_STEP_ID=4294967290"), kAlone},
      {"the same, signed", Srun("SLURM_STEP_ID=-6"), kAlone},
      {"the shell of srun --pty", Srun(kShell), kAlone},
      {"that shell with pmix", Srun(kShell + "PMIX_RANK=0"), kAlone},
      {"that shell with pmi2", Srun(kShell + "PMI_FD=6 PMI_RANK=0 PMI_SIZE=2"), kAlone},
      {"Hydra in that shell", Srun(Hydra(kShell)), kHydra},
      {"the other tasks of srun --pty", Srun("SLURM_PTY_PORT=1"), kSrun},
      {"srun --pty starts the program itself",
       Srun(kShell + fmt::format("SLURM_TASK_PID={}", getpid())), "srun --mpi=none: 0/2, here 0/2"},
      {"torchrun", Torchrun(""), kTorchrun},
      {"srun starts a torchrun on each node", Srun(Torchrun("PMIX_RANK=1")), kTorchrun},
      {"each of them has one process",
       Srun(Torchrun("RANK=1 WORLD_SIZE=2 LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 PMIX_RANK=1")),
       "torchrun: 1/2, here 0/1"},
      {"mpirun starts a torchrun on each node", Mpirun(Torchrun("")), kTorchrun},
      {"torchrun with one process", "RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=x",
       "torchrun: 0/1, here 0/1"},
      {"by hand", ByHand(""), kByHand},
      {"Kubeflow", ByHand("LOCAL_RANK=2"), "RANK and WORLD_SIZE: 5/8, here 2/0"},
      {"srun starts a loop on each node", Srun(ByHand("PMIX_RANK=1")), kByHand},
      {"RANK outranks a table", ByHand("RANK_TABLE_FILE=absent RANK_ID=0 RANK_SIZE=16"), kByHand},
      {"caffe launch", Launch(""), "caffe launch: 5/8, here 1/4"},
      {"caffe launch inside torchrun", Torchrun(Launch("")), "caffe launch: 5/8, here 1/4"},
  };
  for (const auto& [why, variables, expected] : kCases) {
    const World world = Detect(variables);
    EXPECT_EQ(fmt::format("{}: {}/{}, here {}/{}", LauncherName(world.launcher), world.rank,
                          world.size, world.local_rank, world.local_size),
              expected)
        << why;
  }
}

TEST(DetectWorld, FindsWhereRanksMeet) {
  const struct {
    std::string variables;
    const char* master;
  } kCases[] = {
      {ByHand(""), "a:1234 from MASTER_ADDR and MASTER_PORT"},
      {ByHand("MASTER_ADDR=[fd00::1]"), "fd00::1:1234 from MASTER_ADDR and MASTER_PORT"},
      {Torchrun(""), "a:1234 from MASTER_ADDR and MASTER_PORT, held"},
      {Torchrun("TORCHELASTIC_USE_AGENT_STORE=False"), "a:1234 from MASTER_ADDR and MASTER_PORT"},
      {Torchrun(Launch("")), "a:1234 from --master_addr and --master_port"},
      {SrunOnTwoNodes("MASTER_ADDR=b MASTER_PORT=7"), "b:7 from MASTER_ADDR and MASTER_PORT"},
      {SrunOnTwoNodes("MASTER_PORT=7"),
       "gpu09:7 from SLURM_STEP_NODELIST or MASTER_ADDR and MASTER_PORT"},
      {Srun("MASTER_PORT=7"),
       "127.0.0.1:7 from SLURM_STEP_NODELIST or MASTER_ADDR and MASTER_PORT"},
  };
  for (const auto& [variables, expected] : kCases) {
    const Master master = Detect(variables).master;
    EXPECT_EQ(
        fmt::format("{}:{} from {} and {}{}", master.address, master.port, master.address_setting,
                    master.port_setting, master.held_by_torchrun ? ", held" : ""),
        expected)
        << variables;
  }
  EXPECT_EQ(Detect(Hydra("")).pmi_descriptor, 6);
  EXPECT_EQ(Detect(Hydra(Torchrun(""))).pmi_descriptor, -1);
  EXPECT_EQ(Detect(Mpirun("DOPPIO_JOB_TOKEN=t0")).token, "t0");
}

TEST(DetectWorld, GivesSlurmStepsPortsOfTheirOwn) {
  std::set<int> ports;
  for (const int64_t job :
       {int64_t{4'000'000'000}, int64_t{4'000'000'001}, int64_t{4'000'000'002}}) {
    for (int step = 0; step < 50; ++step) {
      const std::string ids = fmt::format("SLURM_JOB_ID={} SLURM_STEP_ID={}", job, step);
      ports.insert(Detect(Srun(ids)).master.port);
    }
  }
  EXPECT_EQ(ports.size(), 150);
  EXPECT_GE(*ports.begin(), 1024);
  EXPECT_LT(*ports.rbegin(), 32768) << "the kernel hands out ports from there on";
}

TEST(DetectWorld, NamesEachJobAlikeOnAllRanks) {
  const auto id = [](const std::string& variables) { return Detect(variables).master.job_id; };
  EXPECT_EQ(id(Torchrun("RANK=0 LOCAL_RANK=0")), id(Torchrun("")));
  EXPECT_EQ(id(Torchrun("TORCHELASTIC_RESTART_COUNT=1")), id(Torchrun("")));
  EXPECT_EQ(id(Srun("SLURM_PROCID=0 SLURM_LOCALID=0")), id(Srun("")));
  const std::vector<std::string> starts = {
      ByHand(""),   ByHand("DOPPIO_JOB_ID=1"),         ByHand("DOPPIO_JOB_ID=2"),
      Torchrun(""), Torchrun("TORCHELASTIC_RUN_ID=y"), Torchrun("DOPPIO_JOB_ID=1"),
      Srun(""),     Srun("SLURM_STEP_ID=1"),           Srun("SLURM_JOB_ID=8")};
  std::set<std::string> ids;
  for (const std::string& start : starts) EXPECT_TRUE(ids.insert(id(start)).second) << start;
}

TEST(DetectWorld, GuessesWhoSharesTheHost) {
  const auto place = [](const std::string& variables) {
    const World world = Detect(variables);
    return std::pair(world.host_rank, world.host_size);
  };
  EXPECT_EQ(place(Launch("")), std::pair(1, 4));
  EXPECT_EQ(place(Launch("MASTER_ADDR=127.0.0.1")), std::pair(5, 8)) << "two terminals";
  EXPECT_EQ(place(ByHand("")), std::pair(0, 1));
  EXPECT_EQ(place(ByHand("LOCAL_RANK=2")), std::pair(2, 3));
}

TEST(DetectWorld, TakesTheSwitchesFromSlurm) {
  const auto switches = [](const char* address, const char* pattern) {
    return Detect(Srun(fmt::format("SLURM_TOPOLOGY_ADDR={} SLURM_TOPOLOGY_ADDR_PATTERN={}", address,
                                   pattern)))
        .switches;
  };
  EXPECT_THAT(switches("top.s1.n7", "switch.switch.node"), ElementsAre("top", "s1"));
  EXPECT_THAT(switches("top.s1.n7", ""), ElementsAre("top", "s1"));
  EXPECT_THAT(switches("top..s1.n7", "switch.switch.switch.node"), ElementsAre("top", "s1"));
  EXPECT_THAT(switches("s1.n7.example.org", "switch.node"), ElementsAre("s1"));
  EXPECT_THAT(switches("n7.example.org", "node"), ElementsAre());
}

TEST(DetectWorld, RefusesByName) {
  const struct {
    std::string variables;
    std::vector<const char*> words;
  } kCases[] = {
      {"PMI_RANK=0 PMI_SIZE=4", {"Hydra", "4 processes", "PMI_SIZE=4", "world of 1"}},
      {"PMI_PORT=a:1 PMI_ID=0", {"Hydra", "-pmi-port", "PMI_PORT=a:1", "world of 1"}},
      {Srun("PMI_PORT=a:1 PMI_ID=0 MPI_LOCALRANKID=0"), {"-pmi-port"}},
      {"RANK_ID=0 RANK_SIZE=8", {"RANK_SIZE=8", "RANK_TABLE_FILE"}},
      {"RANK_TABLE_FILE=absent RANK_ID=0", {"absent: error", "rank table", "No such file"}},
      {"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", {"MVAPICH", "MV2_COMM_WORLD_SIZE=2"}},
      {"PMIX_RANK=0", {"PMIx", "PMIX_RANK=0"}},
      // Missing variables.
      {"RANK=1", {"WORLD_SIZE: error", "not set"}},
      {ByHand("RANK="), {"RANK: error", "not set"}},
      {Srun("WORLD_SIZE=8"), {"RANK: error", "not set"}},
      {ByHand("MASTER_ADDR="), {"MASTER_ADDR: error", "not set"}},
      {ByHand("MASTER_PORT="), {"MASTER_PORT: error", "not set"}},
      {"OMPI_COMM_WORLD_SIZE=2", {"OMPI_COMM_WORLD_RANK: error", "not set"}},
      {Hydra("PMI_RANK="), {"PMI_RANK: error", "not set"}},
      {Srun("SLURM_JOB_ID="), {"SLURM_JOB_ID: error", "not set"}},
      {SrunOnTwoNodes("SLURM_STEP_NODELIST="), {"SLURM_STEP_NODELIST: error", "MASTER_ADDR"}},
      // Malformed variables.
      {"WORLD_SIZE=two", {"WORLD_SIZE: error", "\"two\""}},
      {"WORLD_SIZE=0", {"WORLD_SIZE: error", "from 1 up"}},
      {ByHand("RANK=8"), {"RANK: error", "from 0 to 7"}},
      {Torchrun("LOCAL_RANK=4"), {"LOCAL_RANK: error", "from 0 to 3"}},
      {Torchrun("LOCAL_WORLD_SIZE=9"), {"LOCAL_WORLD_SIZE: error", "from 1 to 8"}},
      {ByHand("MASTER_PORT=66660"), {"MASTER_PORT: error", "66660", "65535"}},
      {ByHand("MASTER_PORT=0"), {"MASTER_PORT: error"}},
      {Launch("MASTER_PORT=66660"), {"--master_port: error", "66660"}},
      {Srun("MASTER_PORT=http"), {"MASTER_PORT: error", "\"http\""}},
      {ByHand("MASTER_ADDR=a:1234"), {"MASTER_ADDR: error", "without a port"}},
      {Srun("MASTER_ADDR=gpu[1-2]"), {"MASTER_ADDR: error", "gpu[1-2]"}},
      {"PMI_SIZE=99999999999", {"PMI_SIZE: error"}},
      {Hydra("PMI_FD=-1"), {"PMI_FD: error"}},
      {Mpirun("OMPI_COMM_WORLD_RANK=4"), {"OMPI_COMM_WORLD_RANK: error", "from 0 to 3"}},
      {Srun("SLURM_STEP_ID=x"), {"SLURM_STEP_ID: error"}},
      {Srun("SLURM_STEP_TASKS_PER_NODE=2(x"), {"SLURM_STEP_TASKS_PER_NODE: error"}},
      {Srun("SLURM_NODEID=1"), {"no task count for node 1"}},
      {SrunOnTwoNodes("SLURM_STEP_NODELIST=gpu[1-"), {"SLURM_STEP_NODELIST: error", "brackets"}},
      {SrunOnTwoNodes("SLURM_PROCID=0"), {"task 0 is not on the step's first node"}},
      {Srun("SLURM_TOPOLOGY_ADDR=n SLURM_TOPOLOGY_ADDR_PATTERN=switch.node"),
       {"SLURM_TOPOLOGY_ADDR: error"}},
  };
  for (const auto& row : kCases) {
    const std::string error = test::ErrorOf([&] { return Detect(row.variables); });
    for (const char* word : row.words) EXPECT_THAT(error, HasSubstr(word)) << row.variables;
  }
}

test::ProcessResult Probe(const std::string& variables) {
  const test::TempDir dir;
  return test::RunShell(dir.path(), fmt::format("env {} '{}'", variables, WORLD_PROBE));
}

TEST(DetectWorld, NotesTasksThatTakeNoPart) {
  const auto [status, output] = Probe("SLURM_NTASKS=8");
  EXPECT_EQ(status, 0);
  EXPECT_THAT(output, HasSubstr("rank 0 of 1"));
  EXPECT_THAT(output, HasSubstr("Slurm allotted 8 tasks"));
  EXPECT_THAT(Probe(Mpirun(Launch("RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2"))).output,
              HasSubstr("mpirun started caffe launch 4 times, but this job has 2 ranks"));
}

TEST(DetectWorld, RefusesAPmiSocketThatAWrapperHasClosed) {
  const auto [status, output] = Probe(Hydra("PMI_FD=200"));
  EXPECT_EQ(status, 1);
  EXPECT_THAT(output, HasSubstr("PMI_FD: error: Hydra's mpirun started 4 processes"));
}

TEST(MpirunBinding, IsToldFromTheDefault) {
  using enum MpirunBinding;
  const std::pair<const char*, MpirunBinding> kVariables[] = {
      {"", kDefault},
      {"OMPI_MCA_rmaps_base_mapping_policy=ppr:2:node", kDefault},
      {"OMPI_MCA_rmaps_base_mapping_policy=slot:PE=2", kChosen},
      {"OMPI_MCA_rmaps_base_mapping_policy=ppr:1:socket", kChosen},
      {"OMPI_MCA_hwloc_base_binding_policy=none", kChosen},
      {"OMPI_MCA_hwloc_base_cpu_set=2,3", kSharedList},
      {"PRTE_MCA_hwloc_default_binding_policy=core", kChosen},
  };
  for (const auto& [variables, binding] : kVariables) {
    EXPECT_EQ(BindingInSettings(OpenMpiSettings(Variables(variables), {})), binding) << variables;
  }
  const std::pair<std::string, MpirunBinding> kFlags[] = {
      {"-n 2 --map-by node -- caffe train --solver=cpu-list", kDefault},
      {"--hostfile rankfile", kDefault},
      {"--bind-to core", kChosen},
      {"--bind-to=core", kChosen},
      {"--map-by=slot:PE=2", kChosen},
      {"--prtemca hwloc_default_binding_policy core", kChosen},
      {"--cpu-list 4,5 --bind-to core", kSharedList},
      {"--map-by pe-list=4,5", kSharedList},
      {"--map-by pe-list=4,5:ordered", kChosen},
  };
  for (const auto& [flags, binding] : kFlags) {
    EXPECT_EQ(BindingInFlags(Split("mpirun " + flags, ' ')), binding) << flags;
  }
}

TEST(OpenMpiSettings, LeaveOutPsmOnlyWhereThatOverridesNothing) {
  const test::TempDir dir;
  const std::string site = dir.Write("site", "# mtl = psm\nmtl = ^ofi  # Slow.\npml = ^ucx\n");
  const std::string user = dir.Write("user", "mtl=psm2\n");
  const auto mtl = [](const char* variables, const std::vector<std::string>& files) {
    return OpenMpiSettings(Variables(variables), files).MtlWithoutPsm().value_or("untouched");
  };
  EXPECT_EQ(mtl("", {dir.Path("absent")}), "^psm,psm2");
  EXPECT_EQ(mtl("", {site}), "^ofi,psm,psm2");
  EXPECT_EQ(mtl("", {user, site}), "untouched");
  EXPECT_EQ(mtl("OMPI_MCA_mtl=ofi", {site}), "untouched");
  EXPECT_EQ(mtl("OMPI_MCA_pml=cm", {site}), "untouched");
}

}  // namespace
}  // namespace doppio
