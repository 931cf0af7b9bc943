#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace doppio {

// A count below 2^48 as two floats that are whole numbers, for a blob to hold it exactly.
inline std::array<float, 2> CountAsFloats(int64_t count) {
  return {static_cast<float>(count >> 24), static_cast<float>(count & 0xffffff)};
}

inline int64_t CountOfFloats(std::span<const float, 2> floats) {
  return (static_cast<int64_t>(floats[0]) << 24) + static_cast<int64_t>(floats[1]);
}

}  // namespace doppio
