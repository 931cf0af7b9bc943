#include "device/cpu/cpu_options.h"

#include <fmt/core.h>

#include <cstdlib>
#include <string>

#include "base/error.h"
#include "device/cpu/simd/dispatch.h"

namespace doppio {

ConvolutionAlgorithm ParseConvolutionAlgorithm(std::string_view name) {
  if (name == "auto") return ConvolutionAlgorithm::kAuto;
  if (name == "onednn") return ConvolutionAlgorithm::kOneDnn;
  if (name == "gemm") return ConvolutionAlgorithm::kGemm;
  if (name == "winograd") return ConvolutionAlgorithm::kWinograd;
  throw Error("--conv", fmt::format("there is no algorithm \"{}\"", name),
              "use auto, onednn, gemm or winograd");
}

const simd::Kernels& DefaultVectorKernels() {
  const char* variable = std::getenv("DOPPIO_ISA");
  const std::string_view wanted = variable != nullptr ? variable : "";
  std::string names;
  for (const simd::Kernels* kernels : simd::SupportedKernels()) {
    if (wanted.empty() || wanted == kernels->name) return *kernels;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", kernels->name);
  }
  throw Error("DOPPIO_ISA", fmt::format("this CPU has no instruction set \"{}\"", wanted),
              fmt::format("unset it, or use one of {}", names));
}

bool CpuMultipliesBf16() { return simd::Bf16KernelsFor(DefaultVectorKernels()) != nullptr; }

}  // namespace doppio
