#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/parameters.h"
#include "plan/plan.h"
#include "runtime/host_memory.h"

namespace doppio {

struct NetDefinition;

// Such as "1.50 GiB".
std::string InBytes(double bytes);

// The bytes that one rank holds while it runs its Plans.
struct MemoryNeed {
  int64_t activations = 0;  // The arena, which all Plans share.
  int64_t parameters = 0;
  int64_t gradients = 0;  // With the sums over a rank's shards.
  int64_t history = 0;
  int64_t batches = 0;  // Inputs, those that are read ahead too.
  int64_t lists = 0;    // Of images or windows, which each rank holds whole.
  int64_t saving = 0;   // While it writes a snapshot, which only rank 0 does.

  // Without any Plan yet. `shard_sums` are copies of the gradients.
  static MemoryNeed Of(const ParameterTable& table, int history_depth, int shard_sums);
  void Add(const NetDefinition& net, const Graph& graph, int64_t activation_bytes);

  int64_t total() const {
    return activations + parameters + gradients + history + batches + lists + saving;
  }
  // "1.5 GiB (activations 1.2 GiB, parameters ...)"
  std::string ToString() const;
};

// The refusal, if `ranks` ranks with that need do not fit on one host. `where` is the net's file.
std::optional<Error> Shortage(const MemoryNeed& need, const HostMemory& host, int ranks,
                              const std::string& where);

// The arena of the Plans of one pass, and what they save for their backward halves.
int64_t ActivationBytes(const std::vector<const Plan*>& plans);

}  // namespace doppio
