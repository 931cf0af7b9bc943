#pragma once

#include <optional>
#include <string>

#include "infer/commands.h"

namespace doppio {

struct InitRequest {
  std::string folder;
  std::string output;
  // The model's name or path, its weights and how its images are prepared, as for `caffe predict`.
  PredictRequest model;
  std::optional<int> size;  // The side of the images that the net is to take.
};

// Writes the data, the net, the solver and the starting weights of a job that fine-tunes the model.
// It needs a team of one. Throws Error, and then leaves nothing behind. It catches SIGINT and
// SIGTERM once it begins to write, and throws if one comes while it stores the images.
void InitJob(Job& job, const InitRequest& request);

}  // namespace doppio
