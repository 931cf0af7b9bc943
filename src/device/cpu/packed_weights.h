#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "base/buffer.h"

namespace doppio {

// How a kernel rearranges its weights before it multiplies by them.
struct Packing {
  // Two kernels whose layouts are equal pack the same weights to the same floats.
  std::vector<int64_t> layout;
  int64_t floats = 0;  // It is 0 for a kernel that has nothing to keep.
  std::function<void(const float* weights, float* packed)> pack;
};

// Packed copies of a device's parameters, which all its Programs share.
class PackedWeights {
 public:
  // Faulting in a copy's pages costs as much as several passes that pack in cache.
  static constexpr int kUsesBeforePacking = 7;

  // Sets the most bytes that the copies may take, and drops them.
  void SetLimit(int64_t bytes);
  // Drops all copies. Call it whenever the parameters change.
  void Clear();

  // Returns the packed copy of `weights`, which lasts until the next Clear. It returns null for the
  // first few uses, and if the copy would pass the limit or the system refuses the memory.
  const float* Find(const float* weights, const Packing& packing);

 private:
  struct Copy {
    int uses = 0;  // Counted only until it is packed.
    Buffer floats;
  };

  std::map<const float*, std::map<std::vector<int64_t>, Copy>> copies_;
  int64_t bytes_ = 0;
  int64_t limit_ = 0;
};

}  // namespace doppio
