#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "device/cpu/cpu_options.h"
#include "device/cpu/host_part.h"
#include "device/cpu/packed_weights.h"
#include "device/cpu/parallel.h"
#include "device/cpu/simd/dispatch.h"
#include "device/device.h"
#include "device/operands.h"

namespace doppio {

struct Operands : OperandAddresses {
  const StepState& state;
  // In a loop of the Plan, these mark the thread's first and last slice. The workspace is kept from
  // the one to the other.
  bool first_slice = true;
  bool last_slice = true;
  HostPart host{};
};

// What a kernel is made for. It works out all that it can from this, once.
struct KernelRequest : OperandSpecs {
  const CpuOptions& options;

  int threads() const { return options.threads; }
  const simd::Kernels& simd() const { return *options.vector_kernels; }
  const simd::Kernels& simd_for(const TensorSpec& images) const {
    return images.type == DataType::kBfloat16 ? *simd::Bf16KernelsFor(simd()) : simd();
  }
};

// Lets a kernel use weights that were packed before its run.
struct KeptWeights {
  size_t input = 0;  // The operand that holds the weights.
  Packing packing;
  // The Program sets this before each run. While it is null, the kernel packs for itself.
  const float* packed = nullptr;
};

// A kernel for one node. `run` may refer to the graph, which must then outlive it.
struct Kernel {
  std::function<void(const Operands&)> run;
  int64_t workspace_floats = 0;
  std::string algorithm = "plain";
  std::shared_ptr<KeptWeights> kept_weights{};
};

}  // namespace doppio
