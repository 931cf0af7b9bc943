#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "format/stored_blob.h"

namespace doppio {

// How much of its input one net has consumed, over all ranks.
struct NetProgress {
  int64_t shards = 0;
  std::map<std::string, int64_t> records;  // By the name of the data layer.

  bool operator==(const NetProgress&) const = default;
};

struct SolverState {
  int iteration = 0;
  int current_step = 0;
  std::string learned_net;
  std::vector<StoredBlob> history;
  // A state that BVLC Caffe wrote has none of these.
  std::optional<uint64_t> random_seed;
  std::vector<NetProgress> progress;  // The train net, then each test net.
  std::vector<float> recent_losses;   // Those that average_loss smooths, oldest first.
  int tests_done = 0;                 // The test nets that have had their turn at this iteration.
  std::optional<uint32_t> weights_checksum;
  int64_t shards_per_step = 0;
  bool reproducible = false;
  std::string device_kind;
};

// For a whole state that only a later version of Doppio can go on from.
class LaterVersion : public Error {
 public:
  using Error::Error;
};

// Reads a .solverstate, binaryproto or HDF5 by its content. Throws Error.
SolverState ReadSolverState(const std::string& path);

// The sealed content for `path`: HDF5 if that ends in ".h5", else binaryproto. Throws Error.
std::string EncodeSolverState(const std::string& path, SolverState state);

}  // namespace doppio
