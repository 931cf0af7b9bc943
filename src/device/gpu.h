#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/device.h"

namespace doppio {

struct GpuInfo {
  std::string name;
  std::string uuid;  // The same in every process that sees this GPU, whatever its number there.
  std::vector<std::pair<std::string, std::string>> properties;  // Those of Caffe's device_query.
  bool has_bf16 = false;
};

struct GpuOptions {
  int index = 0;            // Its number among the GPUs that this process sees.
  bool tuned = true;        // If false, nothing is fused, and images stay row-major.
  bool tf32 = false;        // Let the libraries round their inputs to ten bits.
  bool bf16 = false;        // Multiply in bfloat16. Requires: `tuned`, and the GPU has it.
  bool cuda_graph = false;  // Capture and replay the compute between buckets.
};

// What the CUDA module offers. Both functions throw Error; `list` does so if there is no driver or
// no GPU.
struct GpuBackend {
  std::vector<GpuInfo> (*list)();
  std::unique_ptr<Device> (*open)(const GpuOptions& options);
};

// Throws Error if this build has no such module, or the machine lacks NVIDIA's libraries.
const GpuBackend& LoadGpuBackend();

}  // namespace doppio
