#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "format/weights.h"
#include "train/job.h"

namespace doppio {

class Net;

// Rank 0's choice, on all ranks: `wanted`, or else a seed drawn at random.
uint64_t AgreeOnSeed(Team& team, std::optional<uint64_t> wanted);

// Allocates the job's parameters and gradients. Rank 0 loads the files in order, fills the rest,
// and sends all to the other ranks. On rank 0 it returns the checksums of the files.
// Requires: the job has all its nets. Throws Error.
enum class IfMissing { kFill, kRefuse };
std::vector<uint32_t> InitializeParameters(Job& job, const std::vector<std::string>& weight_files,
                                           IfMissing if_missing = IfMissing::kFill);

// Loads one more file, on this rank alone. Throws Error, and then changes nothing.
void LoadWeightsHere(Job& job, const std::string& path);

// Makes rank 0's `values` the content of a flat buffer on every rank.
void ShareWithAllRanks(Job& job, Space space, std::span<float> values);

// A copy of one parameter's part of a flat buffer.
StoredBlob ExportBlob(const Job& job, Space space, const Parameter& parameter);
// A copy of the blobs of each layer.
std::vector<LayerWeights> ExportWeights(const Job& job, const Net& net);

}  // namespace doppio
