#include "runtime/devices/host_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <utility>

#include "world/control_groups.h"

namespace doppio {
namespace {

namespace fs = std::filesystem;

// The number that a file starts with. A group without a limit has "max", or a huge number.
std::optional<int64_t> ReadNumber(const fs::path& path) {
  int64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

std::optional<int64_t> ControlGroupLimit(const fs::path& root) {
  std::optional<int64_t> lowest;
  for (const fs::path& group : ControlGroups(root, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {  // Versions 2 and 1.
      const auto limit = ReadNumber(group / name);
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
