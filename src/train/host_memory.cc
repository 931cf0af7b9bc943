#include "train/host_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <utility>

#include "base/text.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// The number that a file starts with. A group without a limit has "max", or a huge number.
std::optional<int64_t> ReadNumber(const fs::path& path) {
  int64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// The limits of the groups above this process's hold too.
std::optional<int64_t> ControlGroupLimit(const fs::path& root) {
  std::optional<int64_t> lowest;
  std::ifstream file(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
         std::getline(file, path)) {
    const bool version2 = controllers.empty();
    if (!version2 && std::ranges::count(Split(controllers, ','), "memory") == 0) continue;
    fs::path group = root / "sys/fs";
    for (const std::string& name : Split((version2 ? "cgroup/" : "cgroup/memory/") + path, '/')) {
      group /= name;
      const auto limit = ReadNumber(group / (version2 ? "memory.max" : "memory.limit_in_bytes"));
      if (limit && (!lowest || *limit < *lowest)) lowest = limit;
    }
  }
  return lowest;
}

}  // namespace

HostMemory HostMemory::Measure(const fs::path& root) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  HostMemory memory{sysconf(_SC_PHYS_PAGES) * page, ControlGroupLimit(root)};
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && std::in_range<int64_t>(limit.rlim_cur)) {
    const int64_t mapped = ReadNumber(root / "proc/self/statm").value_or(0) * page;
    memory.address_space = std::max<int64_t>(static_cast<int64_t>(limit.rlim_cur) - mapped, 0);
  }
  return memory;
}

}  // namespace doppio
