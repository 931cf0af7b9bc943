#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "format/prototxt/solver_definition.h"
#include "format/weights/solver_state.h"
#include "runtime/train_request.h"
#include "snapshot.pb.h"

namespace doppio {

// A whole snapshot to go on from.
struct ChosenSnapshot {
  std::string path;
  SolverState state;        // Its learned_net is where the weights were found.
  proto::StateLabel label;  // Empty if Caffe or the first release wrote it.
  uint32_t checksum = 0;    // The checksum of the state's file.
  bool is_named = false;    // Whether the user gave it to --snapshot, and so means just this one.
  bool is_under_prefix = false;  // Whether --resume found it under the solver's prefix.
  // The run that the job continues. With 0 it branches off as a new one, so that what followed this
  // snapshot in its own run stays apart.
  uint64_t run = 0;
};

// With `resume`, returns the newest whole snapshot of the run that was last started under the
// solver's prefix. Failing that, it returns the one that the request names, if any. Throws Error if
// that would be a guess, would drop a run's work, or is not the run that the request's files start.
std::optional<ChosenSnapshot> ChooseSnapshot(const SolverDefinition& definition,
                                             const TrainRequest& request);

}  // namespace doppio
