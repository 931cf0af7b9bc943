#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "export/deploy_net.h"
#include "infer/commands.h"

namespace doppio {

// A trained net without its classifier.
struct Trunk {
  // The request's model is a name, an ONNX file or a prototxt. Throws Error.
  static Trunk Of(Job& job, PredictRequest request);

  // Returns the shape of `features` for a square image with that side, or nothing if the layers or
  // their weights do not fit it.
  std::optional<Shape> FeaturesFor(int64_t side) const;

  DeployNet deploy;  // It has its weights, and one Input layer.
  Preprocessing image;
  std::string features;        // The blob that the classifier read.
  bool needs_pooling = false;  // Whether the features are to be averaged over the image.
  std::string credit;          // Where the weights come from.
};

}  // namespace doppio
