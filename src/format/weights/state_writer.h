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
  std::vector<BlobSource> history;  // In place of the state's own.
  const proto::StateLabel& label;
};

// It reads no value, and refuses what the format cannot hold, with `more_floats` carried floats
// that are yet to come.
FileNeed MeasureState(const StateToWrite& content, const std::string& path,
                      int64_t more_floats = 0);
// Fills an empty draft.
void WriteState(const StateToWrite& content, DraftFile& file);

}  // namespace doppio
