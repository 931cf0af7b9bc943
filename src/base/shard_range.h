#pragma once

#include <cstdint>

#include "base/shape.h"

namespace doppio {

// The shards of a step that one rank computes.
struct ShardRange {
  int64_t shards = 1;  // Over all ranks.
  int64_t first = 0;
  int64_t count = 1;

  // Returns the consecutive shards of the rank at position `turn` (see Exchange::ShardOrderOf).
  // Shards are divided as evenly as possible, and position 0 always gets at least one.
  static ShardRange For(int64_t shards, int turn, int ranks) {
    const int64_t first = CeilDiv(shards * turn, ranks);
    return {shards, first, CeilDiv(shards * (turn + 1), ranks) - first};
  }
};

}  // namespace doppio
