#include "world/launchers.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <string>

#include "base/error.h"
#include "base/random.h"
#include "world/host_list.h"
#include "world/rank_table.h"
#include "world/slurm.h"
#include "world/text_file.h"

namespace doppio {
namespace {

constexpr int kPortsForTables = 100;

bool UnderCaffeLaunch(const Environment& environment) { return environment.Has("DOPPIO_LAUNCH"); }

// Without a value as yet, but with the names that the user knows the two settings by.
Master NamedMaster(const Environment& environment) {
  const bool flags = UnderCaffeLaunch(environment);
  return {.address_setting = flags ? "--master_addr" : "MASTER_ADDR",
          .port_setting = flags ? "--master_port" : "MASTER_PORT"};
}

void ReadMasterAddress(const Environment& environment, Master& master) {
  std::string_view text = environment.Text("MASTER_ADDR");
  const std::string found = text.empty() ? "not set" : fmt::format("\"{}\"", text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  if (!IsHostOrAddress(text)) {
    throw Error(master.address_setting,
                fmt::format("it is {}, but must be one host's name or address", found),
                "give all ranks the address of rank 0's host, without a port");
  }
  master.address = text;
}

void ReadMasterPort(const Environment& environment, Master& master) {
  const std::string_view text = environment.Text("MASTER_PORT");
  master.port = ParseInt(text).value_or(0);
  if (master.port >= 1 && master.port <= kMaxPort) return;
  throw Error(master.port_setting,
              fmt::format("it is {}, but must be a port from 1 to {}",
                          text.empty() ? "not set" : fmt::format("\"{}\"", text), kMaxPort),
              fmt::format("give all ranks the same free port, such as {}", kUsualPort));
}

// Launchers of PyTorch's kind may tell both, only the rank (Kubeflow), or neither.
void ReadLocalPlace(const Environment& environment, std::string_view rank, std::string_view size,
                    World& world) {
  world.local_size = environment.Has(size) ? environment.Count(size, world.size) : 0;
  const int limit = world.local_size > 0 ? world.local_size : world.size;
  world.local_rank = environment.Has(rank) ? environment.Index(rank, limit) : -1;
}

void ReadPmi(const Environment& environment, World& world) {
  world.size = environment.Count("PMI_SIZE");
  world.rank = environment.Index("PMI_RANK", world.size);
  world.pmi_descriptor = environment.Index("PMI_FD", INT_MAX);
}

// Tells jobs apart that were given one port, as two tables on one server easily are.
std::string Fingerprint(const RankTable& table) {
  RandomStream hash(0);
  for (const RankTable::Server& server : table.servers) {
    hash = hash.Fork(server.id);
    for (const auto& [device_id, rank] : server.devices) hash = hash.Fork(device_id).Fork(rank);
  }
  return fmt::format("rank table {:016x}", hash.Bits(0));
}

Master TableMaster(const Environment& environment, const RankTable& table,
                   const std::string& file) {
  const RankTable::Server& first = table.servers[0];
  Master master = NamedMaster(environment);
  master.job_id = Fingerprint(table);
  if (environment.Has("MASTER_ADDR")) {
    ReadMasterAddress(environment, master);
  } else if (IsHostOrAddress(first.address) || table.size() == 1) {
    master.address = first.address;
    master.address_setting = fmt::format("{} or {}", file, master.address_setting);
  } else {
    throw Error(file, fmt::format("server \"{}\" of rank 0 has no address", first.id),
                fmt::format("give it a host_ip, or set {}", master.address_setting));
  }
  // Two jobs on one server have different devices, and so different ports.
  master.port = kUsualPort + first.devices[0].device_id % kPortsForTables;
  if (environment.Has("MASTER_PORT")) ReadMasterPort(environment, master);
  return master;
}

// These only repeat the table, so they may be left out.
void RequireAgreement(const Environment& environment, std::string_view name, int value,
                      std::string_view table_says) {
  if (!environment.Has(name) || ParseInt(environment.Text(name)) == value) return;
  throw Error(name,
              fmt::format("it is {}, but {} {}", environment.Text(name),
                          environment.Text("RANK_TABLE_FILE"), table_says),
              fmt::format("set it to {} or unset it, or correct the table", value));
}

}  // namespace

World OpenMpiWorld(const Environment& environment) {
  World world{.launcher = Launcher::kOpenMpi};
  world.size = environment.Count("OMPI_COMM_WORLD_SIZE");
  world.rank = environment.Index("OMPI_COMM_WORLD_RANK", world.size);
  world.local_size = environment.Count("OMPI_COMM_WORLD_LOCAL_SIZE", world.size);
  world.local_rank = environment.Index("OMPI_COMM_WORLD_LOCAL_RANK", world.local_size);
  return world;
}

World HydraWorld(const Environment& environment) {
  World world{.launcher = Launcher::kHydra};
  ReadPmi(environment, world);
  ReadLocalPlace(environment, "MPI_LOCALRANKID", "MPI_LOCALNRANKS", world);
  return world;
}

World SlurmWorld(const Environment& environment) {
  World world{.launcher = environment.Has("PMIX_RANK") ? Launcher::kSlurmPmix : Launcher::kSlurm};
  PlaceInSlurmStep(environment, world);
  if (environment.Has("PMI_FD")) {
    world.launcher = Launcher::kSlurmPmi2;
    ReadPmi(environment, world);
  }
  return world;
}

void AddSlurmMaster(const Environment& environment, World& world) {
  Master& master = world.master;
  master = {.address_setting = "MASTER_ADDR",
            .port_setting = "MASTER_PORT",
            .job_id = SlurmStepName(environment)};
  if (environment.Has("MASTER_ADDR")) {
    ReadMasterAddress(environment, master);
  } else {
    master.address = SlurmMasterAddress(environment, world);
    master.address_setting = "SLURM_STEP_NODELIST or MASTER_ADDR";
  }
  if (environment.Has("MASTER_PORT")) {
    ReadMasterPort(environment, master);
  } else {
    master.port = SlurmMasterPort(environment);
  }
}

World PyTorchWorld(const Environment& environment) {
  World world{.launcher = Launcher::kVariables};
  if (environment.Has("TORCHELASTIC_RUN_ID")) world.launcher = Launcher::kTorchrun;
  if (UnderCaffeLaunch(environment)) world.launcher = Launcher::kCaffeLaunch;
  world.size = environment.Count("WORLD_SIZE");
  if (world.size > 1 || environment.Has("RANK")) world.rank = environment.Index("RANK", world.size);
  if (world.size == 1) return world;

  ReadLocalPlace(environment, "LOCAL_RANK", "LOCAL_WORLD_SIZE", world);
  world.master = NamedMaster(environment);
  ReadMasterAddress(environment, world.master);
  ReadMasterPort(environment, world.master);
  if (world.launcher == Launcher::kCaffeLaunch) return world;
  world.master.held_by_torchrun =
      LowerCase(environment.Text("TORCHELASTIC_USE_AGENT_STORE")) == "true";
  if (world.launcher == Launcher::kTorchrun || world.master.held_by_torchrun) {
    // The count of restarts is no part of the id, since each node's torchrun counts for itself.
    world.launcher = Launcher::kTorchrun;
    world.master.job_id = fmt::format("torchrun {}", environment.Text("TORCHELASTIC_RUN_ID"));
  }
  return world;
}

World RankTableWorld(const Environment& environment, std::chrono::milliseconds wait) {
  const std::string file(environment.Text("RANK_TABLE_FILE"));
  const RankTable table = ReadRankTable(file, wait);
  World world{.launcher = Launcher::kRankTable, .size = table.size()};
  RequireAgreement(environment, "RANK_SIZE", world.size, fmt::format("has {} ranks", world.size));
  world.rank = ParseInt(environment.Text("RANK_ID")).value_or(-1);
  if (world.rank < 0 || world.rank >= world.size) {
    throw Error("RANK_ID",
                fmt::format("it is {}, but {} has the ranks 0 to {}",
                            environment.Has("RANK_ID") ? environment.Text("RANK_ID") : "not set",
                            file, world.size - 1),
                "set it for each process, or start them with caffe launch --rank_table; to run "
                "alone, unset RANK_TABLE_FILE");
  }
  for (const RankTable::Server& server : table.servers) {
    const auto own = std::ranges::find(server.devices, world.rank, &RankTable::Device::rank);
    if (own == server.devices.end()) continue;
    RequireAgreement(environment, "DEVICE_ID", own->device_id,
                     fmt::format("gives rank {} device {}", world.rank, own->device_id));
    world.local_rank = static_cast<int>(own - server.devices.begin());
    world.local_size = static_cast<int>(server.devices.size());
    for (const RankTable::Device& device : server.devices) {
      world.device_ids.push_back(device.device_id);
    }
    world.switches = server.switches;
  }
  world.master = TableMaster(environment, table, file);
  return world;
}

}  // namespace doppio
