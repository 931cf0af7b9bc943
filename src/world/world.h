#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "world/environment.h"

namespace doppio {

enum class Launcher {
  kNone,
  kOpenMpi,
  kSlurmPmix,
  kHydra,  // MPICH's or Intel's mpirun.
  kSlurmPmi2,
  kSlurm,  // srun --mpi=none
  kTorchrun,
  kCaffeLaunch,
  kVariables,  // RANK and WORLD_SIZE, from a script or an operator.
  kRankTable,
};

// For the log, such as "Open MPI's mpirun", "srun --mpi=pmix" or "no launcher".
std::string_view LauncherName(Launcher launcher);

inline constexpr int kMaxPort = 65535;
inline constexpr int kUsualPort = 29500;  // PyTorch's default for the master.

// Where ranks meet whose launcher speaks neither MPI nor PMI.
struct Master {
  std::string address;  // The name or the number of rank 0's host.
  int port = 0;
  // For messages: where each came from, such as "MASTER_ADDR" and "--master_port".
  std::string address_setting;
  std::string port_setting;
  bool held_by_torchrun = false;  // Whether torchrun's store listens there, not rank 0.
  // What the launcher calls this start of the job, if anything. Ranks that differ are strangers.
  std::string job_id;
};

// This process's place in its job. Nothing outside this folder reads a launcher's variables.
struct World {
  Launcher launcher = Launcher::kNone;
  int rank = 0;
  int size = 1;
  // This rank among those that the launcher counts as one node, which chooses the GPU. The size is
  // 0 if it does not tell, and the rank -1, until a Team has formed and takes the host's.
  int local_rank = 0;
  int local_size = 1;
  // This rank among those that share this machine's cores and memory. It is a guess until a Team
  // has formed.
  int host_rank = 0;
  int host_size = 1;
  std::string host;

  Master master;
  int pmi_descriptor = -1;            // The launcher's socket, if it speaks PMI-1.
  std::string token;                  // DOPPIO_JOB_TOKEN.
  std::vector<int> device_ids;        // From a rank table: the card of each local rank.
  std::vector<std::string> switches;  // Above this host, from the top down, if the launcher tells.
};

inline constexpr std::chrono::seconds kDefaultConnectTimeout{300};

// Reads the environment; call it before MPI starts. It waits up to `connect_timeout` for a rank
// table to be completed. Throws Error if the variables or the table are wrong, or if this process
// is one of several that a launcher started which we cannot join.
World DetectWorld(std::chrono::milliseconds connect_timeout = kDefaultConnectTimeout);
// Like the DetectWorld above, but from the given variables, and leaving `host` empty.
World DetectWorld(const Environment& environment,
                  std::chrono::milliseconds connect_timeout = kDefaultConnectTimeout);

}  // namespace doppio
