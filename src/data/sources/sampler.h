#pragma once

#include <cstdint>
#include <optional>

#include "base/random.h"

namespace doppio {

// Says which record stands at each position of the endless stream of epochs. It keeps no state and
// no table, so every rank can start anywhere at once.
// Snapshots store positions and rely on this mapping: it must never change.
class Sampler {
 public:
  // Without `shuffle`, each epoch is in key order. Requires: records > 0.
  Sampler(int64_t records, std::optional<RandomStream> shuffle);

  // Returns the record at `position`. Requires: position >= 0.
  int64_t RecordAt(int64_t position) const;

 private:
  int64_t records_;
  std::optional<RandomStream> shuffle_;
  int half_bits_;
};

}  // namespace doppio
