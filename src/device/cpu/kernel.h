#pragma once

#include <array>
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

// Pixels that another step of the loop will soon find nowhere but in main memory.
struct Upcoming {
  const std::byte* data = nullptr;
  int64_t pixels = 0;
  int64_t pixel_bytes = 0;  // From one pixel to the next.
};
inline constexpr size_t kMostUpcoming = 3;

struct Operands : OperandAddresses {
  const StepState& state;
  // In a loop of the Plan, these mark the thread's first and last slice. The workspace is kept from
  // the one to the other.
  bool first_slice = true;
  bool last_slice = true;
  HostPart host{};
  std::span<const Upcoming> upcoming{};  // A product may fetch these while it computes.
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
  // What lanes give for the batch is added up, unless this merges one lane's first two outputs into
  // those of the lanes before it. `share` is that lane's part of all their slices.
  void (*merge)(int64_t count, std::array<float*, 2> totals, std::array<const float*, 2> lane,
                float share) = nullptr;
};

}  // namespace doppio
