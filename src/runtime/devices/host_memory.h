#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace doppio {

// The bytes of memory that a host offers.
struct HostMemory {
  int64_t physical = 0;
  std::optional<int64_t> control_group;  // The lowest limit of this process's groups.
  std::optional<int64_t> address_space;  // What `ulimit -v` leaves this process to map.

  // Reads /proc and /sys under `root`.
  static HostMemory Measure(const std::filesystem::path& root = "/");
};

}  // namespace doppio
