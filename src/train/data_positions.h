#pragma once

#include <set>
#include <vector>

#include "runtime/net.h"
#include "snapshot.pb.h"
#include "train/snapshots/snapshot_choice.h"

namespace doppio {

struct DataPositions {
  std::vector<NetProgress> progress;  // For each net, by the names that its layers have now.
  std::set<int> changed_nets;         // Those whose data has changed. The train net is 0.
};

// Returns where the sources of `nets`, which `run` describes, resume after the snapshot. A layer
// finds its position by its data, whatever its name, and one with other data starts at record 0.
// Throws Error if the train net has other data or classes, unless the user has named the snapshot.
DataPositions FindDataPositions(const ChosenSnapshot& snapshot, const proto::Run& run,
                                const std::vector<Net*>& nets);

}  // namespace doppio
