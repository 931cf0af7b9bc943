#include "device/cpu/cpu_options.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "base/error.h"
#include "device/cpu/simd/dispatch.h"

namespace doppio {

std::string WinogradName(int tile) { return fmt::format("winograd{0}x{0}", tile); }

ConvolutionAlgorithm ParseConvolutionAlgorithm(std::string_view name) {
  using Kind = ConvolutionAlgorithm::Kind;
  if (name == "auto") return {Kind::kAuto};
  if (name == "onednn") return {Kind::kOneDnn};
  if (name == "gemm") return {Kind::kGemm};
  if (name == "paired") return {Kind::kPaired};
  if (name == "winograd") return {Kind::kWinograd};
  std::string names;
  for (const simd::WinogradKernels& variant : simd::baseline::kKernels.winograd) {
    const std::string one = WinogradName(variant.tile);
    if (name == one) return {Kind::kWinograd, variant.tile};
    if (names.find(one) == std::string::npos) names += ", " + one;
  }
  throw Error("--conv", fmt::format("there is no algorithm \"{}\"", name),
              fmt::format("use auto, onednn, gemm, paired or winograd, or name a tile: {}",
                          names.substr(2)));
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

std::string KernelsName(const CpuOptions& options) {
  if (!options.tuned) return "plain";
  const simd::Kernels& floats = *options.vector_kernels;
  return options.bf16 ? simd::Bf16KernelsFor(floats)->name : floats.name;
}

int64_t SliceBytesFor(int64_t own, int64_t shared) {
  // A virtual machine may claim all of a cache that it shares with others, so no more than the
  // default is expected of the shared level.
  return std::min(own + shared, std::max(own, CpuOptions().slice_bytes));
}

}  // namespace doppio
