#include "world/slurm.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "world/host_list.h"

namespace doppio {
namespace {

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

int LocalSize(const Environment& environment, int size) {
  constexpr std::string_view kList = "SLURM_STEP_TASKS_PER_NODE";
  const int node = environment.Index("SLURM_NODEID", size);
  const std::optional<int> tasks = TasksOnNode(environment.Text(kList), node);
  if (tasks && *tasks >= 1 && *tasks <= size) return *tasks;
  throw Error(kList,
              fmt::format("\"{}\" has no task count for node {}", environment.Text(kList), node),
              "leave the variable to srun");
}

// Job ids of a federation exceed an int.
uint32_t Id(const Environment& environment, std::string_view name) {
  return static_cast<uint32_t>(environment.Number(name, 0, UINT32_MAX));
}

}  // namespace

bool InSlurmStep(const Environment& environment) {
  // The highest ids, which some versions print as negative, are those of the script and the shell.
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  constexpr std::string_view kStep = "SLURM_STEP_ID";
  return environment.Has(kStep) && !environment.Text(kStep).starts_with('-') &&
         Id(environment, kStep) < kFirstSpecialStep;
}

bool InSlurmShell(const Environment& environment) {
  if (!environment.Has("SLURM_PTY_PORT") || environment.Text("SLURM_PROCID") != "0") return false;
  const pid_t task = ParseInt(environment.Text("SLURM_TASK_PID")).value_or(0);
  if (task <= 0) return true;
  // A shell gives each command that is typed a process group of its own, and a script does not.
  if (getpgid(task) == getpgrp()) return false;
  // The tasks of a further srun inherit the variable from that shell, but have no terminal.
  std::error_code unknown;
  const std::filesystem::path input =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", task), unknown);
  return unknown || input.parent_path() == "/dev/pts";
}

void PlaceInSlurmStep(const Environment& environment, World& world) {
  world.size = environment.Count("SLURM_STEP_NUM_TASKS");
  world.rank = environment.Index("SLURM_PROCID", world.size);
  world.local_size = LocalSize(environment, world.size);
  world.local_rank = environment.Index("SLURM_LOCALID", world.local_size);
}

std::string SlurmMasterAddress(const Environment& environment, const World& world) {
  if (world.local_size == world.size) return "127.0.0.1";
  constexpr std::string_view kList = "SLURM_STEP_NODELIST";
  constexpr std::string_view kFix = "set MASTER_ADDR to the node of task 0";
  if (!environment.Has(kList)) throw Error(kList, "the variable is not set", kFix);
  if (world.rank == 0 && environment.Index("SLURM_NODEID", world.size) != 0) {
    throw Error(kList, "task 0 is not on the step's first node, where the others seek it", kFix);
  }
  return ExpandHostList(environment.Text(kList), kList)[0];
}

int SlurmMasterPort(const Environment& environment) {
  // Below PyTorch's 29500 and the kernel's ephemeral ports. The count is prime, so two jobs at the
  // same step, or two steps of a job, meet at one port only if their ids are that far apart.
  constexpr int kFirstPort = 20000;
  constexpr uint64_t kPorts = 9001;
  constexpr uint64_t kPortsPerJob = 97;
  const uint64_t job = Id(environment, "SLURM_JOB_ID");
  const uint64_t step = Id(environment, "SLURM_STEP_ID");
  return kFirstPort + static_cast<int>((job * kPortsPerJob + step) % kPorts);
}

std::string SlurmStepName(const Environment& environment) {
  return fmt::format("Slurm step {}.{}", environment.Text("SLURM_JOB_ID"),
                     environment.Text("SLURM_STEP_ID"));
}

// The address is like "top.s1.node7" and its pattern "switch.switch.node". A level may be empty,
// and the node's own name may have dots.
std::vector<std::string> SlurmSwitches(const Environment& environment) {
  const std::string address(environment.Text("SLURM_TOPOLOGY_ADDR"));
  const std::string_view pattern = environment.Text("SLURM_TOPOLOGY_ADDR_PATTERN");
  const auto dots = std::ranges::count(address, '.');
  const auto levels = pattern.empty() ? dots : std::ranges::count(pattern, '.');
  if (address.empty()) return {};
  if (levels > dots) {
    throw Error(
        "SLURM_TOPOLOGY_ADDR",
        fmt::format("\"{}\" has fewer parts than SLURM_TOPOLOGY_ADDR_PATTERN={}", address, pattern),
        "leave both variables to Slurm");
  }
  std::vector<std::string> switches;
  std::istringstream parts(address);
  std::string part;
  for (int level = 0; level < levels && std::getline(parts, part, '.'); ++level) {
    if (!part.empty()) switches.push_back(part);
  }
  return switches;
}

}  // namespace doppio
