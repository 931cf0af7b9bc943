#include "world/world.h"

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "support/expect_error.h"
#include "support/process.h"
#include "support/temp_dir.h"
#include "world/open_mpi.h"

namespace doppio {
namespace {

using testing::HasSubstr;

// From "A=1 B=2". A later assignment replaces an earlier one.
Environment Variables(std::string_view assignments) {
  Environment::Variables variables;
  for (const std::string& word : Split(assignments, ' ')) {
    variables[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
  }
  return Environment(variables);
}

std::string Mpirun(std::string_view more) {
  return fmt::format(
      "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 "
      "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_RANK=3 {}",
      more);
}

std::string Srun(std::string_view more) {
  return fmt::format(
      "SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_LOCALID=1 "
      "SLURM_NODEID=0 SLURM_STEP_TASKS_PER_NODE=2 {}",
      more);
}

TEST(DetectWorld, FindsTheInnermostLauncher) {
  constexpr const char* kAlone = "no launcher: 0/1, here 0/1";
  constexpr const char* kMpirun = "Open MPI's mpirun: 3/4, here 1/2";
  const struct {
    const char* why;
    std::string variables;
    const char* world;
  } kCases[] = {
      {"a plain start", "", kAlone},
      {"mpirun", Mpirun(""), kMpirun},
      {"mpirun in an allocation", Srun(Mpirun("")), kMpirun},
      {"a wrapper copies MPI's numbers", Mpirun("RANK=3 WORLD_SIZE=4"), kMpirun},
      {"mpirun in a pod that is a world of 1", Mpirun("RANK=0 WORLD_SIZE=1"), kMpirun},
      {"a step smaller than its allocation", Srun("PMIX_RANK=1"), "srun --mpi=pmix: 1/2, here 1/2"},
      {"the last of uneven nodes",
       Srun("PMIX_RANK=9 SLURM_PROCID=9 SLURM_STEP_NUM_TASKS=11 SLURM_NODEID=2 "
            "SLURM_STEP_TASKS_PER_NODE=4(x2),3"),
       "srun --mpi=pmix: 9/11, here 1/3"},
      {"a batch script", "SLURM_NTASKS=8 SLURM_PROCID=0", kAlone},
      {"salloc's shell", Srun("SLURM_STEP_ID=4294967290"), kAlone},
      {"srun -n 1", Srun("SLURM_STEP_NUM_TASKS=1"), kAlone},
      {"Hydra -n 1", "PMI_FD=6 PMI_RANK=0 PMI_SIZE=1", kAlone},
      {"torchrun with one process", "RANK=0 WORLD_SIZE=1 TORCHELASTIC_RUN_ID=x", kAlone},
      {"empty variables", "WORLD_SIZE= OMPI_COMM_WORLD_SIZE=", kAlone},
  };
  for (const auto& [why, variables, expected] : kCases) {
    const World world = DetectWorld(Variables(variables));
    EXPECT_EQ(fmt::format("{}: {}/{}, here {}/{}", LauncherName(world.launcher), world.rank,
                          world.size, world.local_rank, world.local_size),
              expected)
        << why;
  }
}

TEST(DetectWorld, RefusesByName) {
  const struct {
    std::string variables;
    std::vector<const char*> words;
  } kCases[] = {
      {"PMI_FD=6 PMI_RANK=0 PMI_SIZE=4", {"Hydra", "4 processes", "PMI_SIZE=4", "world of 1"}},
      {"PMI_PORT=a:1 PMI_ID=0", {"Hydra", "unknown number", "PMI_PORT=a:1"}},
      {"PMI_PORT=a:1 PMI_ID=0 MPI_LOCALNRANKS=2", {"Hydra", "at least 2", "world of 1"}},
      {Srun("PMI_FD=6 PMI_RANK=1 PMI_SIZE=2"), {"--mpi=pmi2", "PMI_SIZE=2"}},
      {Srun(""), {"srun without --mpi=pmix", "SLURM_STEP_NUM_TASKS=2", "world of 1"}},
      {Srun("RANK=0 WORLD_SIZE=1"), {"SLURM_STEP_NUM_TASKS=2"}},
      {"RANK=0 WORLD_SIZE=2", {"torchrun", "WORLD_SIZE=2", "world of 1"}},
      {Srun("PMIX_RANK=1 RANK=5 WORLD_SIZE=8"), {"torchrun", "WORLD_SIZE=8", "world of 2"}},
      {Mpirun("RANK=0 WORLD_SIZE=4"), {"torchrun", "WORLD_SIZE=4"}},
      {"RANK_TABLE_FILE=t.json RANK_ID=0 RANK_SIZE=8", {"rank table", "RANK_SIZE=8"}},
      {"RANK_TABLE_FILE=t.json RANK_ID=0", {"rank table", "RANK_TABLE_FILE=t.json"}},
      {"MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", {"MVAPICH", "MV2_COMM_WORLD_SIZE=2"}},
      {"PMIX_RANK=0", {"PMIx", "PMIX_RANK=0"}},
      // Malformed variables.
      {"WORLD_SIZE=two", {"WORLD_SIZE: error", "\"two\""}},
      {"WORLD_SIZE=0", {"WORLD_SIZE: error", "from 1 up"}},
      {"PMI_SIZE=99999999999", {"PMI_SIZE: error"}},
      {Mpirun("OMPI_COMM_WORLD_RANK=4"), {"OMPI_COMM_WORLD_RANK: error", "from 0 to 3"}},
      {"OMPI_COMM_WORLD_SIZE=2", {"OMPI_COMM_WORLD_RANK: error", "not set"}},
      {Srun("PMIX_RANK=1 SLURM_STEP_TASKS_PER_NODE=2(x"), {"SLURM_STEP_TASKS_PER_NODE: error"}},
      {Srun("PMIX_RANK=1 SLURM_NODEID=1"), {"no task count for node 1"}},
  };
  for (const auto& row : kCases) {
    const std::string error = test::ErrorOf([&] { return DetectWorld(Variables(row.variables)); });
    for (const char* word : row.words) EXPECT_THAT(error, HasSubstr(word)) << row.variables;
  }
}

TEST(DetectWorld, NotesTasksThatABatchScriptLeavesIdle) {
  const test::TempDir dir;
  const auto [status, output] = test::RunShell(dir.path(), "SLURM_NTASKS=8 '" WORLD_PROBE "'");
  EXPECT_EQ(status, 0);
  EXPECT_THAT(output, HasSubstr("rank 0 of 1"));
  EXPECT_THAT(output, HasSubstr("Slurm allotted 8 tasks"));
}

TEST(OpenMpiSettings, TellAChoiceOfCoresFromTheDefault) {
  const struct {
    const char* variables;
    bool chosen;
  } kCases[] = {
      {"", false},
      {"OMPI_MCA_rmaps_base_mapping_policy=ppr:2:node", false},
      {"OMPI_MCA_rmaps_base_mapping_policy=slot:PE=2", true},
      {"OMPI_MCA_rmaps_base_mapping_policy=ppr:1:socket", true},
      {"OMPI_MCA_hwloc_base_binding_policy=none", true},
      {"OMPI_MCA_hwloc_base_cpu_set=2,3", true},
  };
  for (const auto& [variables, chosen] : kCases) {
    EXPECT_EQ(OpenMpiSettings(Variables(variables), {}).ChooseCores(), chosen) << variables;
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
