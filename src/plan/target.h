#pragma once

#include <cstdint>
#include <string>

#include "graph/graph.h"

namespace doppio {

struct KernelChoice {
  std::string algorithm;
  int64_t workspace_bytes = 0;
};

// What the passes need to know about a device. Answers depend on shapes and on the hardware's
// features, never on timing, so the same net always compiles to the same Plan.
class Target {
 public:
  virtual ~Target() = default;

  // Whether the device has a kernel for `fused`, a node that would replace two of the graph's.
  virtual bool CanFuse(const Graph& graph, const Node& fused) const = 0;
  // The layout of the images of a convolution, pooling, normalisation or transform, and of the ops
  // that compute its gradients.
  virtual Layout ImageLayout(const Graph& graph, const Node& node) const = 0;
  // How it will run the node, whose layouts are final.
  virtual KernelChoice ChooseKernel(const Graph& graph, const Node& node) const = 0;
};

}  // namespace doppio
