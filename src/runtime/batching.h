#pragma once

#include <cstdint>

#include "base/shard_range.h"
#include "runtime/net.h"

// How many shards a step of training has, and who computes them.
namespace doppio {

struct SolverDefinition;

// Throws Error for options that no job can honour.
void CheckBatchOptions(const BatchOptions& options);

// Returns the shards of a step over all ranks: iter_size for each rank, unless the job has a global
// batch. Throws Error.
int64_t ShardsPerStep(const Job& job, const SolverDefinition& definition, Net& train, int ranks);

// AddsShards tells whether a net's Plan must sum a rank's shards itself. CopiesForShards tells how
// many copies of the gradients hold such sums, in the Plan or outside it.
bool AddsShards(const Job& job, int64_t shards, int ranks);
int CopiesForShards(const Job& job, int64_t shards, int ranks);

// Announces the step that begins now to the job's exchange, and returns this rank's shards of it.
ShardRange BeginShards(const Job& job, int64_t shards);

// Logs the effective batch, and warns if its shards do not divide evenly among `ranks` ranks.
void LogBatch(const Job& job, const SolverDefinition& definition, Net& train, int64_t shards,
              int ranks);

// Warns if a job with steps of that many shards is not the experiment that wrote `state`.
void WarnOfAnotherExperiment(const Job& job, const SolverState& state, Net& train, int64_t shards);

}  // namespace doppio
