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

// What the tests so far have made of a solver's best_output.
struct BestScore {
  int iteration = -1;  // That of the best value, or -1 if there is none yet.
  float value = 0;
  // What early stopping compares with, and how many tests in a row have not beaten it.
  float value_to_beat = 0;
  int tests_without_gain = 0;
};

struct SolverState {
  int iteration = 0;
  int current_step = 0;
  std::string learned_net;
  std::vector<StoredBlob> history;
  // A state that BVLC Caffe wrote has none of the fields below.
  std::optional<uint64_t> random_seed;
  std::vector<NetProgress> progress;  // The train net, then each test net.
  std::vector<float> recent_losses;   // Losses for average_loss, oldest first.
  int tests_done = 0;                 // How many test nets have already run at this iteration.
  std::optional<uint32_t> weights_checksum;
  int64_t shards_per_step = 0;
  bool reproducible = false;
  std::string device_kind;
  std::string best_output;  // The output that `best` is about, or "" if there is none.
  BestScore best;
  // The weights that training goes on from, if learned_net holds their average.
  std::vector<StoredBlob> training_weights;
  // What layers and compressors carry from one step to the next, by names of their own.
  std::map<std::string, StoredBlob> carried;
  // Goes into the label when the state is written; see proto::StateLabel.
  bool only_if_named = false;
};

// The error for an undamaged state that only a later version of Doppio can resume from.
class LaterVersion : public Error {
 public:
  using Error::Error;
};

// Reads a .solverstate, binaryproto or HDF5 by its content. Throws Error.
SolverState ReadSolverState(const std::string& path);

// Returns the label that says which run wrote the state at `path`. Only the file's last bytes are
// read, so the label is unverified. It is empty if the file has no label or cannot be read.
proto::StateLabel PeekStateLabel(const std::string& path);

}  // namespace doppio
