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
  // On rank 0, that of all ranks at the last Note.
  const Blobs& noted() const { return noted_; }
  // Puts this rank's recurrent layers back to the last Note.
  void Rewind();

  // For a snapshot: writes the files of rows, and adds the compressor's part, which is too large to
  // be gathered at each step.
  void Complete(Blobs& blobs);
  // The most that a snapshot holds.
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
