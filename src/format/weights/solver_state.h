#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "format/io/stored_blob.h"

namespace doppio {

namespace proto {
class StateLabel;
}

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
  // What layers and compressors carry from one step to the next, by names of their own.
  std::map<std::string, StoredBlob> carried;
  bool only_if_named = false;  // For the label of a state that is written; see proto::StateLabel.
};

// For a whole state that only a later version of Doppio can go on from.
class LaterVersion : public Error {
 public:
  using Error::Error;
};

// Reads a .solverstate, binaryproto or HDF5 by its content. Throws Error.
SolverState ReadSolverState(const std::string& path);

// Which run wrote the state at `path`, from its last bytes alone and so unchecked. It is empty if
// the file has no label, or cannot be read.
proto::StateLabel PeekStateLabel(const std::string& path);

}  // namespace doppio
