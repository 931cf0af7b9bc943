#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "format/weights/solver_state.h"
#include "runtime/batch_files.h"
#include "runtime/job.h"

namespace doppio {

// What a run carries from step to step beside its weights and its history: the states of recurrent
// layers, the rows of HDF5Output's files, and what a compressor has yet to send. It differs from
// rank to rank, so all ranks call each method, and rank 0 gets the whole.
// Requires: the job has compiled its nets.
class CarriedState {
 public:
  using Blobs = std::map<std::string, StoredBlob>;

  CarriedState(Job& job, BatchFiles& files) : job_(job), files_(files) {}

  // Takes note of what the layers carry now. If they carry anything, it waits for the device and
  // for the other ranks.
  void Note();
  // Returns, on rank 0, what all ranks carried at the last Note.
  const Blobs& noted() const { return noted_; }
  // Puts this rank's recurrent layers back to the last Note.
  void Rewind();

  // Completes `blobs` for a snapshot: writes HDF5Output's files, and adds the compressor's state,
  // which is too large to be gathered at each step.
  void Complete(Blobs& blobs);
  // Returns the most floats of carried state that a snapshot holds.
  int64_t floats() const;

  // Hands rank 0's `blobs` to the ranks that they belong to. Throws Error.
  void Restore(const Blobs& blobs);

 private:
  using Values = std::map<std::string, std::vector<float>>;

  Values OwnValues() const;
  void RestoreOwn(const Values& values);

  Job& job_;
  BatchFiles& files_;
  Values own_;
  Blobs noted_;
};

}  // namespace doppio
