#include "world/world.h"

#include <fmt/core.h>
#include <glog/logging.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <optional>

#include "base/error.h"
#include "base/text.h"

namespace doppio {
namespace {

// A launcher whose processes our MPI cannot join into one job.
struct ForeignLauncher {
  std::string_view name;
  std::string_view marker;  // Gives it away even where `size` is not set.
  std::string_view rank;
  std::string_view size;
};

// Innermost first, as they are usually nested.
constexpr ForeignLauncher kForeignLaunchers[] = {
    {"torchrun or a launcher like it", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"},
    {"a rank table launcher", "RANK_TABLE_FILE", "RANK_ID", "RANK_SIZE"},
    {"MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"},
    {"a PMI launcher (the Hydra mpirun of MPICH or Intel MPI, or srun --mpi=pmi2)", "PMI_FD",
     "PMI_RANK", "PMI_SIZE"},
    {"Hydra (the mpirun of MPICH or Intel MPI)", "PMI_PORT", "PMI_ID", "PMI_SIZE"},
};

// For a launcher that does not tell the job's size. Hydra still tells this host's part of it.
std::string VagueSize(const Environment& environment) {
  const int here = ParseInt(environment.Text("MPI_LOCALNRANKS")).value_or(1);
  return here > 1 ? fmt::format("at least {}", here) : "an unknown number of";
}

Error CannotJoin(std::string_view launcher, std::string_view variable, std::optional<int> size,
                 const Environment& environment, const World& ours) {
  const std::string started = size ? std::to_string(*size) : VagueSize(environment);
  return {"",
          fmt::format("{} started {} processes ({}={}), but this program's MPI sees a world of {}, "
                      "so they would not train as one job",
                      launcher, started, variable, environment.Text(variable), ours.size),
          fmt::format("start the job with Open MPI's mpirun (mpirun.openmpi) or with "
                      "srun --mpi=pmix; if {} is left over from another job, unset it",
                      variable)};
}

// A batch script and salloc's shell have Slurm's job variables too, but are one process each.
bool InSlurmStep(const Environment& environment) {
  constexpr std::string_view kInteractiveStep = "4294967290";
  return environment.Has("SLURM_STEP_ID") && environment.Text("SLURM_STEP_ID") != kInteractiveStep;
}

// The entry for `node` in a list such as "4(x2),3", which means 4, 4 and 3.
std::optional<int> TasksOnNode(std::string_view list, int node) {
  for (const std::string& entry : Split(list, ',')) {
    const size_t open = entry.find("(x");
    std::optional<int> nodes = 1;
    if (open != std::string::npos) {
      if (!entry.ends_with(')')) return std::nullopt;
      nodes = ParseInt(entry.substr(open + 2, entry.size() - open - 3));
    }
    if (!nodes || *nodes < 1) return std::nullopt;
    if (node < *nodes) return ParseInt(entry.substr(0, open));
    node -= *nodes;
  }
  return std::nullopt;
}

int SlurmLocalSize(const Environment& environment, int size) {
  constexpr std::string_view kList = "SLURM_STEP_TASKS_PER_NODE";
  const int node = environment.Index("SLURM_NODEID", size);
  const std::optional<int> tasks = TasksOnNode(environment.Text(kList), node);
  if (tasks && *tasks >= 1) return *tasks;
  throw Error(kList,
              fmt::format("\"{}\" has no task count for node {}", environment.Text(kList), node),
              "leave the variable to srun");
}

// The world that our MPI would form. mpirun comes first: in an allocation it starts its daemons
// through srun, whose variables the ranks then inherit.
World JoinableWorld(const Environment& environment) {
  World world;
  if (environment.Has("OMPI_COMM_WORLD_SIZE") || environment.Has("OMPI_COMM_WORLD_RANK")) {
    world.launcher = Launcher::kOpenMpi;
    world.size = environment.Count("OMPI_COMM_WORLD_SIZE");
    world.rank = environment.Index("OMPI_COMM_WORLD_RANK", world.size);
    world.local_size = environment.Count("OMPI_COMM_WORLD_LOCAL_SIZE");
    world.local_rank = environment.Index("OMPI_COMM_WORLD_LOCAL_RANK", world.local_size);
  } else if (InSlurmStep(environment) && environment.Has("PMIX_RANK")) {
    world.launcher = Launcher::kSlurmPmix;
    world.size = environment.Count("SLURM_STEP_NUM_TASKS");
    world.rank = environment.Index("SLURM_PROCID", world.size);
    world.local_size = SlurmLocalSize(environment, world.size);
    world.local_rank = environment.Index("SLURM_LOCALID", world.local_size);
  }
  return world;
}

void RefuseIfSeveral(const ForeignLauncher& foreign, const Environment& environment,
                     const World& ours) {
  if (!environment.Has(foreign.size)) {
    if (!environment.Has(foreign.marker) || ours.launcher != Launcher::kNone) return;
    throw CannotJoin(foreign.name, foreign.marker, std::nullopt, environment, ours);
  }
  const int size = environment.Count(foreign.size);
  const int rank =
      environment.Has(foreign.rank) && size > 1 ? environment.Index(foreign.rank, size) : ours.rank;
  // Wrapper scripts often copy MPI's rank and size into PyTorch's variables.
  if (size == 1 || (size == ours.size && rank == ours.rank)) return;
  throw CannotJoin(foreign.name, foreign.size, size, environment, ours);
}

// These two are also what mpirun and srun --mpi=pmix build on, so they count only without them.
void RefuseBareSrunOrPmix(const Environment& environment, const World& ours) {
  if (InSlurmStep(environment)) {
    const int size = environment.Count("SLURM_STEP_NUM_TASKS");
    if (size == 1) return;
    throw CannotJoin("srun without --mpi=pmix", "SLURM_STEP_NUM_TASKS", size, environment, ours);
  }
  if (environment.Has("PMIX_RANK")) {
    throw CannotJoin("a PMIx launcher", "PMIX_RANK", std::nullopt, environment, ours);
  }
}

std::string HostName() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

}  // namespace

std::string_view LauncherName(Launcher launcher) {
  if (launcher == Launcher::kOpenMpi) return "Open MPI's mpirun";
  return launcher == Launcher::kSlurmPmix ? "srun --mpi=pmix" : "no launcher";
}

World DetectWorld(const Environment& environment, std::chrono::milliseconds /*connect_timeout*/) {
  World world = JoinableWorld(environment);
  world.host_rank = world.local_rank;
  world.host_size = world.local_size;
  for (const ForeignLauncher& foreign : kForeignLaunchers) {
    RefuseIfSeveral(foreign, environment, world);
  }
  if (world.launcher == Launcher::kNone) RefuseBareSrunOrPmix(environment, world);
  return world;
}

World DetectWorld(std::chrono::milliseconds connect_timeout) {
  const Environment environment = Environment::OfThisProcess();
  World world = DetectWorld(environment, connect_timeout);
  world.host = HostName();
  const int tasks = ParseInt(environment.Text("SLURM_NTASKS")).value_or(1);
  if (world.launcher == Launcher::kNone && !InSlurmStep(environment) && tasks > 1) {
    LOG(WARNING) << "Running as one process, although Slurm allotted " << tasks
                 << " tasks; to use them all, start the command with srun --mpi=pmix";
  }
  return world;
}

}  // namespace doppio
