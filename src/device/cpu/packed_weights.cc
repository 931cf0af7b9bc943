#include "device/cpu/packed_weights.h"

#include "base/error.h"

namespace doppio {

void PackedWeights::SetLimit(int64_t bytes) {
  Clear();
  limit_ = bytes;
}

void PackedWeights::Clear() {
  copies_.clear();
  bytes_ = 0;
}

const float* PackedWeights::Find(const float* weights, const Packing& packing) {
  auto& [uses, copy] = copies_[weights][packing.layout];
  if (uses < kUsesBeforePacking) {
    ++uses;
    return nullptr;
  }
  if (copy.size() == 0) {
    const int64_t bytes = packing.floats * static_cast<int64_t>(sizeof(float));
    if (bytes_ + bytes > limit_) return nullptr;
    try {
      Buffer packed(bytes);
      packing.pack(weights, packed.As<float>().data());
      copy = std::move(packed);
    } catch (const Error&) {
      return nullptr;
    }
    bytes_ += bytes;
  }
  return copy.As<float>().data();
}

}  // namespace doppio
