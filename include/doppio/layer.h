#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "doppio/net.h"

namespace doppio::api {

// Describes one layer of a net's file to the function that RegisterLayer was given.
struct LayerRequest {
  std::string name;
  // The layer's python_param { param_str: "..." }, Caffe's one field for free text.
  std::string settings;
  Phase phase = Phase::kTest;
  std::vector<std::vector<int64_t>> bottom_shapes;
  int tops = 0;
};

// A learnable blob. It starts from a Gaussian, and is trained, shared and stored like any other.
struct LayerParameter {
  std::vector<int64_t> shape{};
  float mean = 0;
  float deviation = 0;
};

// What a registered layer computes. Its functions run on the host, whatever the device, and on
// row-major floats. They must write every output, keep nothing from call to call, and may throw.
struct Layer {
  using Inputs = std::span<const std::span<const float>>;
  using Outputs = std::span<const std::span<float>>;

  std::vector<std::vector<int64_t>> top_shapes{};
  std::vector<LayerParameter> parameters{};
  // Writes the tops. `inputs` are the bottoms, and then the parameters.
  std::function<void(Inputs inputs, Outputs tops)> forward{};
  // Writes a gradient for each input. If it is unset, no gradient passes through the layer.
  std::function<void(Inputs inputs, Inputs top_gradients, Outputs gradients)> backward{};
};

// Makes `type` known to all nets of this process, those of RunCommandLine too. `make` is called
// whenever such a layer is built, and refuses it by throwing. Throws Error if the type exists.
void RegisterLayer(const std::string& type, std::function<Layer(const LayerRequest&)> make);

}  // namespace doppio::api
