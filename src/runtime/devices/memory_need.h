#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/parameters.h"
#include "plan/plan.h"
#include "runtime/devices/host_memory.h"

namespace doppio {

struct NetDefinition;

// Formats a size, as in "1.50 GiB".
std::string InBytes(double bytes);

// The bytes that one rank holds while it runs its Plans.
struct MemoryNeed {
  int64_t activations = 0;  // The arena, which all Plans share.
  int64_t parameters = 0;
  int64_t gradients = 0;  // Includes the sums over a rank's shards.
  int64_t history = 0;
  int64_t batches = 0;  // The inputs, including those that are read ahead.
  int64_t lists = 0;    // The lists of images or windows, which each rank holds whole.
  int64_t saving = 0;   // Needed only while writing a snapshot, which only rank 0 does.

  // Returns the need before any Plan is added. `shard_sums` counts further copies of the gradients.
  static MemoryNeed Of(const ParameterTable& table, int history_depth, int shard_sums);
  void Add(const NetDefinition& net, const Graph& graph, int64_t activation_bytes);

  int64_t total() const {
    return activations + parameters + gradients + history + batches + lists + saving;
  }
  // Returns a text such as "1.5 GiB (activations 1.2 GiB, parameters ...)".
  std::string ToString() const;
};

// Returns an error if `ranks` ranks that each have `need` do not fit on one host. `where` is the
// net's file.
std::optional<Error> Shortage(const MemoryNeed& need, const HostMemory& host, int ranks,
                              const std::string& where);

// Returns the bytes of the arena for the Plans of one pass, plus what they save for their backward
// halves.
int64_t ActivationBytes(const std::vector<const Plan*>& plans);

}  // namespace doppio
