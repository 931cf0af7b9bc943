#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/executor.h"
#include "runtime/net.h"
#include "runtime/net_choice.h"

namespace doppio {

// Makes the job's one net from a net file, checks it, and gives it its weights. `pass_of` tells
// which pass will run, unless it is the forward one. Throws Error.
std::unique_ptr<Net> LoadModel(Job& job, const ModelRequest& request,
                               PassRequest (*pass_of)(const Net&) = nullptr);

// Loads a net like LoadModel, for a command that reports what a trained net computes from its
// stores: `blobs`, or the net's outputs if `blobs` is empty. Throws Error if those depend on values
// that nothing loads or feeds.
std::unique_ptr<Net> LoadTrainedModel(Job& job, const ModelRequest& request,
                                      const std::vector<std::string>& blobs = {});

}  // namespace doppio
