#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "format/weights/weights_writer.h"
#include "plan/update_plan.h"
#include "runtime/net.h"
#include "train/weight_average.h"

namespace doppio {

// Gives a part of one of the device's flat buffers, or of a copy of it.
using SpaceReader = std::function<std::vector<float>(Space, Range)>;
SpaceReader ReaderOf(Device& device);

struct WeightsForm {
  bool hdf5 = false;
  bool with_diff = false;
};
// Returns a net's weights, to be fetched through `read` as they are written. In HDF5 a shared
// parameter stands only under its owner.
WeightsToWrite WeightsOf(const Job& job, const Net& net, const SpaceReader& read,
                         const WeightsForm& form);

// The blobs of a solver's snapshots. The job, the net and any `average` must outlive it.
class SnapshotContent {
 public:
  SnapshotContent(const Job& job, const Net& train_net, SolverSpec solver,
                  const AverageInUse* average = nullptr)
      : job_(job), net_(train_net), solver_(std::move(solver)), average_(average) {}

  int history_depth() const { return solver_.history_depth(); }
  bool has_diff() const { return solver_.rule.keep_step; }

  // Returns the weights to write, which are their average if there is one. Writing them throws
  // Error at a weight that is not finite, and the message names `iteration`.
  WeightsToWrite Weights(const SpaceReader& read, const WeightsForm& form, int iteration) const;
  std::vector<BlobSource> History(const SpaceReader& read) const;
  // Returns the parameters themselves if Weights gives their average, and else nothing.
  std::vector<BlobSource> TrainingWeights(const SpaceReader& read, int iteration) const;

 private:
  bool HasAverageAt(int iteration) const { return solver_.averages && iteration > 0; }

  const Job& job_;
  const Net& net_;
  SolverSpec solver_;
  const AverageInUse* average_;
};

}  // namespace doppio
