#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

namespace doppio {

// CPUs are the kernel's numbers for hardware threads. A physical core has one or more.
using Cpus = std::vector<int>;
using Cores = std::vector<Cpus>;

// Where process `pid` may run (0: the calling thread); empty if there is no such process.
Cpus AllowedCpus(int pid);
// Confines the calling thread, and those that it starts, to `cpus`. Returns whether that worked.
bool BindTo(const Cpus& cpus);
// Gives `cpus` to the threads that any thread starts from now on, except OpenMP's.
void BindNewThreadsTo(const Cpus& cpus);

// The caches of one core. Each is 0 if the system does not tell.
struct CoreCaches {
  int64_t own_bytes = 0;     // Its share of level 2, which is mostly all of it.
  int64_t shared_bytes = 0;  // Its share of level 3.
};

// The next three read /proc and /sys under `root`.

// The physical cores that `cpus` lie on, by socket, NUMA node and level 3 cache.
Cores GroupByCore(const Cpus& cpus, const std::filesystem::path& root = "/");
CoreCaches CachesOf(int cpu, const std::filesystem::path& root = "/");
// How many CPUs' worth of time this process's control groups (version 1 or 2) allow, if limited.
std::optional<double> CpuQuota(const std::filesystem::path& root = "/");

}  // namespace doppio
