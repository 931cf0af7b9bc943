#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "device/cpu/cpu_options.h"
#include "device/cpu/parallel.h"
#include "device/device.h"
#include "device/operands.h"

namespace doppio {

struct Operands : OperandAddresses {
  const StepState& state;
};

// What a kernel is made for. It works out all that it can from this, once.
struct KernelRequest : OperandSpecs {
  const CpuOptions& options;

  int threads() const { return options.threads; }
  const simd::Kernels& simd() const { return *options.vector_kernels; }
};

// `run` may refer to the graph.
struct Kernel {
  std::function<void(const Operands&)> run;
  int64_t workspace_floats = 0;
  std::string algorithm = "plain";
};

}  // namespace doppio
