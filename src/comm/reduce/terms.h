#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace doppio {

// Values that ranks combine element by element, in a way that gives the same bits if two swap.
struct Terms {
  // The terms may be cut at any multiple of this many bytes.
  static constexpr size_t kGrain = 64;

  std::span<std::byte> bytes;
  void (*combine)(std::span<std::byte> into, const std::byte* other) = nullptr;

  static Terms ToAdd(std::span<float> values);
  static Terms ToAdd(std::span<double> values);
  static Terms ToAddAsBf16(std::span<uint16_t> values);
  static Terms ToOr(std::span<uint64_t> values);
};

}  // namespace doppio
