#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "format/weights/weights.h"
#include "runtime/job.h"

namespace doppio {

class Net;

// Returns rank 0's seed on all ranks: its `wanted`, or else one drawn at random. It is a
// collective.
uint64_t AgreeOnSeed(Team& team, std::optional<uint64_t> wanted);

// A callback that learns on rank 0, for each parameter, whether a file gave it. It may throw Error.
using LoadCheck = std::function<void(const std::vector<bool>& loaded)>;

// Allocates the job's parameters and gradients. Rank 0 loads the files in order, fills the rest,
// and sends all to the other ranks. `net` is the job's first.
// On rank 0 it returns the files' checksums. Requires: the job has all its nets. Throws Error.
std::vector<uint32_t> InitializeParameters(Job& job, const Net& net,
                                           const std::vector<std::string>& weight_files,
                                           const LoadCheck& check = nullptr,
                                           bool logs_fresh_layers = true);

// A snapshot holds only the train net's parameters, which are the first `trained`. This gives the
// others their values from the files that the run started with. Throws Error.
void LoadTestOnlyLayers(Job& job, int trained, const std::vector<std::string>& weight_files);

// Writes the values that a parameter has unless a file of weights gives it others.
void FillParameter(const Job& job, const Parameter& parameter, std::span<float> values);

// Loads one more file, on this rank alone. Throws Error, and then changes nothing.
void LoadWeightsHere(Job& job, const std::string& path);

// Makes rank 0's `values` the content of a flat buffer on every rank.
void ShareWithAllRanks(Job& job, Space space, std::span<float> values);

// A copy of one parameter's part of a flat buffer.
StoredBlob ExportBlob(const Job& job, Space space, const Parameter& parameter);
// A copy of the blobs of each layer.
std::vector<LayerWeights> ExportWeights(const Job& job, const Net& net);

}  // namespace doppio
