#pragma once

#include <string>
#include <string_view>

#include "device/cpu/simd/kernels.h"

namespace doppio {

struct ConvolutionAlgorithm {
  enum class Kind { kAuto, kOneDnn, kGemm, kPaired, kWinograd };
  Kind kind = Kind::kAuto;
  int winograd_tile = 0;  // With 0, the cost model picks the tile.
};

// Names the algorithm with that tile, as in "winograd4x4".
std::string WinogradName(int tile);

// Parses the value of --conv. Throws Error.
ConvolutionAlgorithm ParseConvolutionAlgorithm(std::string_view name);

// The fastest vector kernels that this CPU runs, or those that DOPPIO_ISA names. Throws Error.
const simd::Kernels& DefaultVectorKernels();
// Whether the default vector kernels have a form for bfloat16 that this CPU runs.
bool CpuMultipliesBf16();

// More parts would keep more threads busy, but cost a few threads more time and memory.
inline constexpr int kReproducibleParts = 16;

struct CpuOptions {
  int threads = 1;
  bool tuned = true;  // If false, every op runs its plain kernel.
  // This algorithm is used wherever it applies, and the cost model decides elsewhere.
  ConvolutionAlgorithm convolution;
  const simd::Kernels* vector_kernels = &DefaultVectorKernels();
  bool bf16 = false;  // Keep images in bfloat16. Requires: `vector_kernels` have a form for it.
  // The most that one step may read and write for a slice of the batch. With 0 nothing is sliced.
  int64_t slice_bytes = 2 << 20;
  // Cuts all work as for kReproducibleParts threads, so that no bit depends on `threads`.
  bool reproducible = false;
};

// Names the kernels for images, as in "avx2" or "plain".
std::string KernelsName(const CpuOptions& options);

// Returns the `slice_bytes` for cores that each have `own` bytes of cache to themselves, and
// `shared` bytes as their share of the next level.
int64_t SliceBytesFor(int64_t own, int64_t shared);

}  // namespace doppio
