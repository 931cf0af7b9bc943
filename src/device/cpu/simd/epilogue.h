#pragma once

#include "device/cpu/simd/kernels.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {

// `value` belongs at `offset` of the result, and starts at that `channel`.
template <typename Lanes>
DOPPIO_INLINE Vec Finish(Vec value, const Epilogue& epilogue, int64_t channel, int64_t offset,
                         Lanes lanes) {
  if (epilogue.bias != nullptr) {
    if (epilogue.gain != nullptr) value *= lanes.Load(epilogue.gain + channel);
    value += lanes.Load(epilogue.bias + channel);
  }
  if (epilogue.addend != nullptr) value += lanes.Load(Elements(epilogue.addend) + offset);
  if (epilogue.gate != nullptr) {
    value = lanes.Load(Elements(epilogue.gate) + offset) > 0 ? value : Vec{};
  }
  return epilogue.relu ? Relu(value) : value;
}

}  // namespace doppio::simd::DOPPIO_ISA
