#include "world/topology.h"

#include <fmt/core.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>

#include "world/control_groups.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// The kernel refuses a mask that is shorter than its own, and is built for 8192 CPUs at most.
constexpr int kMaxCpus = 8192;
using CpuMask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

CpuMask MaskOf(const Cpus& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof(mask), mask.data());
  return mask;
}

// Such as "node3". A socket may have several nodes, whose CPUs' numbers may alternate.
std::string NumaNodeOf(const fs::path& cpu_folder) {
  std::error_code missing;
  for (const fs::directory_entry& entry : fs::directory_iterator(cpu_folder, missing)) {
    if (std::string name = entry.path().filename(); name.starts_with("node")) return name;
  }
  return "";
}

// The number that a file starts with.
int ReadNumber(const fs::path& path, int otherwise) {
  int number = 0;
  return std::ifstream(path) >> number ? number : otherwise;
}

// Counts the CPUs in a file such as "0-3,8".
int CountListed(const fs::path& path) {
  std::ifstream list(path);
  int count = 0;
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    count += last - first + 1;
  }
  return std::max(count, 1);
}

fs::path FolderOfCpu(int cpu, const fs::path& root) {
  return root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
}

// The folder that describes a CPU's cache of level 2 or 3. It does not exist if there is none.
fs::path CacheFolder(const fs::path& cpu_folder, int level) {
  for (int index = 0;; ++index) {
    fs::path folder = cpu_folder / fmt::format("cache/index{}", index);
    if (ReadNumber(folder / "level", level) == level) return folder;
  }
}

// No limit is written as "max" in version 2 and as -1 in version 1.
std::optional<double> QuotaOfGroup(const fs::path& group) {
  double time = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> time >> period)) {
    time = ReadNumber(group / "cpu.cfs_quota_us", 0);
    period = ReadNumber(group / "cpu.cfs_period_us", 0);
  }
  if (time <= 0 || period <= 0) return std::nullopt;
  return time / period;
}

}  // namespace

Cpus AllowedCpus(int pid) {
  CpuMask mask{};
  if (sched_getaffinity(pid, sizeof(mask), mask.data()) != 0) return {};
  Cpus cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

bool BindTo(const Cpus& cpus) {
  const CpuMask mask = MaskOf(cpus);
  return sched_setaffinity(0, sizeof(mask), mask.data()) == 0;
}

void BindNewThreadsTo(const Cpus& cpus) {
  // Where the system forbids binding, no thread could be started afterwards.
  if (!BindTo(AllowedCpus(0))) return;
  const CpuMask mask = MaskOf(cpus);
  pthread_attr_t defaults;
  if (pthread_getattr_default_np(&defaults) != 0) return;
  pthread_attr_setaffinity_np(&defaults, sizeof(mask), mask.data());
  pthread_setattr_default_np(&defaults);
  pthread_attr_destroy(&defaults);
}

Cores GroupByCore(const Cpus& cpus, const fs::path& root) {
  std::map<std::tuple<int, std::string, int, int>, Cpus> by_place;
  for (const int cpu : cpus) {
    const fs::path folder = FolderOfCpu(cpu, root);
    const int socket = ReadNumber(folder / "topology/physical_package_id", 0);
    const int first_sibling = ReadNumber(folder / "topology/thread_siblings_list", cpu);
    const int first_of_cache = ReadNumber(CacheFolder(folder, 3) / "shared_cpu_list", 0);
    by_place[{socket, NumaNodeOf(folder), first_of_cache, first_sibling}].push_back(cpu);
  }
  Cores cores;
  for (auto& [place, core] : by_place) cores.push_back(std::move(core));
  return cores;
}

CoreCaches CachesOf(int cpu, const fs::path& root) {
  const fs::path folder = FolderOfCpu(cpu, root);
  const int siblings = CountListed(folder / "topology/thread_siblings_list");
  const auto share_of = [&](int level) {
    const fs::path cache = CacheFolder(folder, level);
    const int cores = std::max(CountListed(cache / "shared_cpu_list") / siblings, 1);
    return int64_t{ReadNumber(cache / "size", 0)} * 1024 / cores;  // The kernel writes "512K".
  };
  return {share_of(2), share_of(3)};
}

std::optional<double> CpuQuota(const fs::path& root) {
  std::optional<double> lowest;
  for (const fs::path& group : ControlGroups(root, "cpu")) {
    const std::optional<double> quota = QuotaOfGroup(group);
    if (quota && (!lowest || *quota < *lowest)) lowest = quota;
  }
  return lowest;
}

}  // namespace doppio
