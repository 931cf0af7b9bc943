#pragma once

#include <cstddef>

// Bounds on a prototxt, far above real use. They keep a wrong file from taking all memory.
namespace doppio {

inline constexpr size_t kMaxPrototxtBytes = size_t{64} << 20;
inline constexpr int kMaxNesting = 32;
inline constexpr int kMaxLayers = 100'000;

}  // namespace doppio
