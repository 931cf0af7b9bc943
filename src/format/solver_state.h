#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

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
  // A state that BVLC Caffe wrote has neither of these.
  std::optional<uint64_t> random_seed;
  std::vector<NetProgress> progress;  // The train net, then each test net.
};

// Reads a .solverstate, binaryproto or HDF5 by its content. Throws Error.
SolverState ReadSolverState(const std::string& path);

// Writes HDF5 if `path` ends in ".h5", else binaryproto. The file is whole or absent.
// Throws Error.
void WriteSolverState(const std::string& path, const SolverState& state);

}  // namespace doppio
