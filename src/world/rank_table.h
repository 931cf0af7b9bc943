#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace doppio {

// Which rank runs on which device of which server. docs/reference/launchers.md gives the forms of
// the file.
struct RankTable {
  struct Device {
    int device_id;
    int rank;
  };
  struct Server {
    std::string id;                     // Pods on one machine may share it.
    std::string address;                // Where its ranks are reached: a name or a number.
    std::vector<std::string> switches;  // Its cluster and its super-pod, if the table has any.
    std::vector<Device> devices;        // By rank, so a rank's index here is its local rank.
  };

  std::vector<Server> servers;  // By their lowest ranks, so the first is the master.

  int size() const;  // The ranks are 0 to size() - 1, each on one device.
};

// Waits up to `wait` for a table that is still being written. Throws Error.
RankTable ReadRankTable(const std::string& file, std::chrono::milliseconds wait);

// The JSON text of a completed table of version 1.0. It leaves out the switches.
std::string FormatRankTable(const RankTable& table);

}  // namespace doppio
