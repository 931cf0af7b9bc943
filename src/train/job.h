#pragma once

#include <cstdint>

#include "comm/team.h"
#include "device/device.h"
#include "format/fork_weights.h"
#include "graph/parameters.h"
#include "plan/compile.h"

namespace doppio {

// What the nets of one command share. All ranks do the same things with it, in the same order.
struct Job {
  Team& team;
  Device& device;
  bool optimize = true;
  int64_t bucket_bytes = kDefaultBucketBytes;
  uint64_t seed = 0;
  ParameterTable parameters;
  GainPlaces gain_places;  // Of all its nets.
  int nets = 0;            // How many have been made.

  // Rank 0 alone reads and writes weights, and speaks for all.
  bool is_root() const { return team.rank() == 0; }
};

}  // namespace doppio
