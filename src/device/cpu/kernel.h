#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "device/cpu/cpu_options.h"
#include "device/cpu/parallel.h"
#include "device/device.h"

namespace doppio {

// The memory of one run of a kernel. An absent operand is null.
struct Operands {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  float* workspace = nullptr;
  const StepState& state;

  template <typename T = float>
  const T* in(size_t index) const {
    return in_place<T>(index);
  }
  // For the ops that change flat buffers.
  template <typename T = float>
  T* in_place(size_t index) const {
    return index < inputs.size() ? reinterpret_cast<T*>(inputs[index]) : nullptr;
  }
  template <typename T = float>
  T* out(size_t index = 0) const {
    return index < outputs.size() ? reinterpret_cast<T*>(outputs[index]) : nullptr;
  }
};

// What a kernel is made for. It works out all that it can from this, once.
struct KernelRequest {
  const Graph& graph;
  const Node& node;
  const CpuOptions& options;

  const TensorSpec& in(size_t index) const { return graph.spec(node.inputs[index]); }
  const TensorSpec& out(size_t index = 0) const { return graph.spec(node.outputs[index]); }
  int threads() const { return options.threads; }
  const simd::Kernels& simd() const { return *options.vector_kernels; }
};

// `run` does not depend on the graph staying alive.
struct Kernel {
  std::function<void(const Operands&)> run;
  int64_t workspace_floats = 0;
  std::string algorithm = "plain";
};

}  // namespace doppio
