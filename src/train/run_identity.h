#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "format/prototxt/solver_definition.h"
#include "plan/update_plan.h"
#include "runtime/net.h"
#include "snapshot.pb.h"
#include "train/snapshots/snapshot_choice.h"

// What tells one experiment from another. Only rank 0's proto::Run is filled in.
namespace doppio {

// Returns the identity of a new run of `nets`, the train net first. It is a collective.
// Requires: no step has begun. Throws Error.
proto::Run IdentifyRun(const Job& job, const SolverDefinition& definition,
                       const std::vector<Net*>& nets, const SolverSpec& spec, int64_t shards);

void NoteStartingWeights(const std::vector<std::string>& files,
                         const std::vector<uint32_t>& checksums, proto::Run& run);

// Makes `run` continue the snapshot's run or branch off it, and logs the solver's fields that have
// changed. Throws Error if the snapshot is of another solver type.
void InheritRun(const ChosenSnapshot& snapshot, const SolverDefinition& definition,
                proto::Run& run);

// Returns `id` as sixteen hexadecimal digits.
std::string NameOfRun(uint64_t id);

}  // namespace doppio
