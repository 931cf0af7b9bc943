#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "graph/graph.h"

namespace doppio {

// The function of an HDF5Output layer's Host op, whose inputs are the data and the labels. It drops
// them until whoever runs the net gives it a receiver, so building or timing a net writes nothing.
struct Hdf5Output {
  using Inputs = std::span<const std::span<const float>>;
  using Receiver = std::function<void(Inputs)>;

  std::string name;  // The layer's name, made unique within the net.
  LayerOrigin origin;
  std::string file_name;
  std::shared_ptr<Receiver> receiver = std::make_shared<Receiver>();  // All copies share it.

  // Returns the function of an HDF5Output layer's node, or null for any other node.
  static const Hdf5Output* Of(const Node& node);

  void operator()(Inputs inputs, std::span<const std::span<float>> /*outputs*/) const {
    if (*receiver) (*receiver)(inputs);
  }
};

}  // namespace doppio
