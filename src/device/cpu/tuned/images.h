#pragma once

#include <cstddef>

#include "device/cpu/kernel.h"
#include "graph/ops/gradient_epilogue.h"

namespace doppio::tuned {

// Returns the address `bytes` further on, or null for null.
inline void* Advanced(const void* data, int64_t bytes) {
  if (data == nullptr) return nullptr;
  return const_cast<std::byte*>(static_cast<const std::byte*>(data)) + bytes;
}

// Channels-last pixels of either type, which may be absent.
struct Images {
  const void* data = nullptr;
  int64_t step = 0;  // Elements from one pixel to the next.
  int64_t element_bytes = sizeof(float);

  void* At(int64_t element) const { return Advanced(data, element * element_bytes); }
  simd::Rows From(int64_t pixel, int64_t channel = 0) const {
    return {At(pixel * step + channel), step};
  }
  Images On(const void* memory) const { return {memory, step, element_bytes}; }
};

// How an operand lies in memory; a kernel binds it to an address with On.
inline Images ImagesOf(const TensorSpec& spec) {
  return {nullptr, spec.pixel_step(), BytesOf(spec.type)};
}

// The fused inputs of a gradient op.
inline simd::Epilogue GradientEpilogue(const Operands& m) {
  return {.addend = m.in(ops::kAddendInput), .gate = m.in(ops::kGateInput)};
}

// The epilogue of the part of a result that starts `bytes` in, with that `channel`.
inline simd::Epilogue Advanced(const simd::Epilogue& epilogue, int64_t bytes, int64_t channel) {
  return {epilogue.bias != nullptr ? epilogue.bias + channel : nullptr,
          Advanced(epilogue.addend, bytes), Advanced(epilogue.gate, bytes), epilogue.relu,
          epilogue.gain != nullptr ? epilogue.gain + channel : nullptr};
}

// Whole cache lines for `floats`, and an odd number of them: rows that far apart spread over all
// sets of a cache, where a power of two would evict each other.
inline int64_t PaddedStep(int64_t floats) { return (CeilDiv(floats, 16) | 1) * 16; }

}  // namespace doppio::tuned
