#pragma once

#include <functional>
#include <span>

#include "graph/op.h"

// The op for work that has no kernel.
namespace doppio::ops {

// (x...) -> y..., row-major floats, computed by the host on any device. It serves layers that have
// no kernels. One without outputs is there for its side effect, and always runs.
struct Host {
  static const OpType kType;
  using Function = std::function<void(std::span<const std::span<const float>> inputs,
                                      std::span<const std::span<float>> outputs)>;
  Function forward;
  Function backward;  // (x..., dy...) -> dx...; without it no gradient passes.
};

}  // namespace doppio::ops
