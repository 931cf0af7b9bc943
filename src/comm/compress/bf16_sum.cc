#include "comm/compress/bf16_sum.h"

#include <glog/logging.h>

#include <bit>
#include <cmath>

namespace doppio {
namespace {

constexpr uint32_t kQuietNan = 0x7fc00000;

float Widened(uint16_t value) { return std::bit_cast<float>(uint32_t{value} << 16); }

// Without a branch, so that the loops are vectorised.
uint16_t Rounded(float value) {
  const uint32_t bits = std::isnan(value) ? kQuietNan : std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace

void RoundToBf16(std::span<const float> values, std::span<uint16_t> rounded) {
  CHECK_EQ(values.size(), rounded.size());
  for (size_t i = 0; i < values.size(); ++i) rounded[i] = Rounded(values[i]);
}

void WidenBf16(std::span<const uint16_t> values, std::span<float> widened) {
  CHECK_EQ(values.size(), widened.size());
  for (size_t i = 0; i < values.size(); ++i) widened[i] = Widened(values[i]);
}

// A float has over twice the digits, so rounding first to it changes no result.
void AddBf16(std::span<uint16_t> sum, std::span<const uint16_t> addend) {
  CHECK_EQ(sum.size(), addend.size());
  for (size_t i = 0; i < sum.size(); ++i) sum[i] = Rounded(Widened(sum[i]) + Widened(addend[i]));
}

}  // namespace doppio
