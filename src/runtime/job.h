#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "comm/team.h"
#include "device/device.h"
#include "format/weights/fork_weights.h"
#include "graph/parameters.h"
#include "plan/compile.h"

namespace doppio {

class TreeExchange;

// --global_batch and --reproducible.
struct BatchOptions {
  std::optional<int> global_batch;
  bool reproducible = false;
};

// What the nets of one command share. All ranks do the same things with it, in the same order.
struct Job {
  Team& team;
  Device& device;
  bool optimize = true;
  int64_t bucket_bytes = kDefaultBucketBytes;
  BatchOptions batch;
  // If the job is reproducible and runs: what its device adds through, and what else its bits
  // depend on, such as the CPU and its threads.
  TreeExchange* tree = nullptr;
  std::string device_kind;
  uint64_t seed = 0;
  ParameterTable parameters;
  GainPlaces gain_places;  // Of all its nets.
  // On rank 0, the classes that the weights score, if that is known.
  std::vector<std::string> class_names;
  int nets = 0;  // How many have been made.

  // Rank 0 alone reads and writes weights, and speaks for all.
  bool is_root() const { return team.rank() == 0; }
};

}  // namespace doppio
