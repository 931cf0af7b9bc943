#pragma once

#include <cstdint>

namespace doppio::cuda {

// Our callers align every address to this many bytes.
inline constexpr int64_t kOperandAlignment = 64;
// cuBLASLt demands this alignment of a workspace, and cuDNN is used to it from cudaMalloc.
inline constexpr int64_t kWorkspaceAlignment = 256;

// How much to ask of the caller so that `bytes` remain after AlignWorkspace.
constexpr int64_t PaddedWorkspaceBytes(int64_t bytes) {
  return bytes == 0 ? 0 : bytes + kWorkspaceAlignment - kOperandAlignment;
}

// Returns null if the library needs no bytes, since the address may then be anything.
inline void* AlignWorkspace(void* workspace, int64_t bytes) {
  if (bytes == 0) return nullptr;
  const uintptr_t gap = -reinterpret_cast<uintptr_t>(workspace) % kWorkspaceAlignment;
  return static_cast<char*>(workspace) + gap;
}

}  // namespace doppio::cuda
