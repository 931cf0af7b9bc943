#pragma once

#include <cstdint>

#include "format/prototxt/solver_definition.h"
#include "train/snapshots/snapshot_content.h"

// Checks, made as a job starts, that it will be able to save. They write nothing, and none is a
// collective.
namespace doppio {

namespace proto {
class Run;
}

// The memory that writing a snapshot, or reading it back, takes beside the job's own. Throws Error.
int64_t MemoryForSaving(const SolverDefinition& definition, const SnapshotContent& content);

struct PlannedWork {
  const proto::Run& run;
  int64_t first_iteration = 0;
  int64_t last_iteration = 0;
  int64_t carried_floats = 0;  // In each solver state.
};
// Throws Error if the format cannot hold a snapshot, or if the disk cannot hold all that `work`
// leaves.
void RequireRoomToSave(const SolverDefinition& definition, const SnapshotContent& content,
                       const PlannedWork& work);

}  // namespace doppio
