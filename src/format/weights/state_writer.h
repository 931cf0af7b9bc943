#pragma once

#include <string>
#include <vector>

#include "format/io/atomic_file.h"
#include "format/io/blob_source.h"
#include "format/weights/solver_state.h"

// A .solverstate is written as HDF5 if its path ends in ".h5", and else as binaryproto. Both
// functions throw Error.
namespace doppio {

struct StateToWrite {
  const SolverState& state;
  std::vector<BlobSource> history;  // Written in place of state.history.
  const proto::StateLabel& label;
  std::vector<BlobSource> training_weights;  // Written in place of state.training_weights.
};

// Returns the disk space and memory that writing the state takes, counting `more_floats` carried
// floats that are yet to come. It reads no values, and refuses what the format cannot hold.
FileNeed MeasureState(const StateToWrite& content, const std::string& path,
                      int64_t more_floats = 0);
// Writes the state into an empty draft, and seals it.
void WriteState(const StateToWrite& content, DraftFile& file);

}  // namespace doppio
