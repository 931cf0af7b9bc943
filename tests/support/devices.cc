#include "support/devices.h"

#include <fmt/core.h>

#include "device/cpu/cpu_device.h"
#include "device/cpu/simd/dispatch.h"

namespace doppio::test {
namespace {

DeviceConfig Cpu(std::string_view name, const CpuOptions& options) {
  return {fmt::format("{}_t{}", name, options.threads),
          [options] { return MakeCpuDevice(options); }, options.tuned};
}

std::vector<DeviceConfig> ListConfigs() {
  std::vector<DeviceConfig> configs;
  // Three threads divide few extents evenly.
  for (const int threads : {1, 3}) {
    configs.push_back(Cpu("plain", {.threads = threads, .tuned = false}));
    // oneDNN picks its own instruction set.
    configs.push_back(
        Cpu("onednn", {.threads = threads, .convolution = ConvolutionAlgorithm::kOneDnn}));
    for (const simd::Kernels* kernels : simd::SupportedKernels()) {
      for (const char* algorithm : {"auto", "gemm", "winograd"}) {
        configs.push_back(Cpu(fmt::format("{}_{}", kernels->name, algorithm),
                              {.threads = threads,
                               .convolution = ParseConvolutionAlgorithm(algorithm),
                               .vector_kernels = kernels}));
      }
    }
  }
  return configs;
}

}  // namespace

const std::vector<DeviceConfig>& DeviceConfigs() {
  static const std::vector<DeviceConfig> kConfigs = ListConfigs();
  return kConfigs;
}

const DeviceConfig& PlainCpu() { return DeviceConfigs().front(); }

const DeviceConfig& TunedCpu() {
  static const DeviceConfig kConfig = Cpu("tuned", {});
  return kConfig;
}

}  // namespace doppio::test
