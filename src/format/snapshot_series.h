#pragma once

#include <string>
#include <vector>

#include "format/solver_state.h"
#include "format/weights.h"

namespace doppio {

// The snapshots under one prefix. Each is two files, PREFIX_iter_N.caffemodel and
// PREFIX_iter_N.solverstate, with ".h5" after both if they are HDF5. It exists once its state does.
class SnapshotSeries {
 public:
  // `hdf5` is the format to write; snapshots of either are found.
  SnapshotSeries(std::string prefix, bool hdf5);

  const std::string& prefix() const { return prefix_; }
  bool hdf5() const { return hdf5_; }
  std::string WeightsPath(int iteration) const;
  std::string StatePath(int iteration) const;

  // The paths of the states, the highest iteration first. Throws Error.
  std::vector<std::string> States() const;

  // Ties `state` to the weights, and gives both files their names once both are on disk. If it
  // throws Error or is killed before that, earlier snapshots are as they were.
  void Write(caffe::NetParameter net, std::vector<LayerWeights> layers, SolverState state) const;
  // Removes what a Write that was killed has left. Requires: none is under way, in any process.
  void RemoveDrafts() const;
  // Of the snapshots up to `iteration`, removes all but the last `count`. Later ones, which an
  // earlier run left, stay. A file that cannot be removed draws a warning. Throws Error.
  void KeepLast(int count, int iteration) const;

 private:
  struct File {
    int iteration = 0;
    bool is_state = false;
    std::string path;
  };

  // The highest iteration first, and a state before its weights.
  std::vector<File> Files() const;

  std::string prefix_;
  bool hdf5_;
};

}  // namespace doppio
