#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/stores/store.h"
#include "runtime/net_choice.h"

namespace doppio {

struct FeatureRequest {
  ModelRequest model;
  std::vector<std::string> blobs;
  std::vector<std::string> outputs;  // A path for each blob.
  std::optional<int64_t> batches;    // If unset, each record of the net's data is read once.
  std::optional<Backend> backend;    // If unset, the outputs are .npy files.
};

// What `extract_features` does. Requires: the job has one rank. Throws Error.
void ExtractFeatures(Job& job, const FeatureRequest& request);

}  // namespace doppio
