#pragma once

#include <cstdint>
#include <span>

// Arithmetic on bfloat16s, which are the upper halves of floats. Rounding is to the nearest, and
// to even in a tie. Infinities stay, and all NaNs become one. Requires: spans of one size.
namespace doppio {

void RoundToBf16(std::span<const float> values, std::span<uint16_t> rounded);
void WidenBf16(std::span<const uint16_t> values, std::span<float> widened);

// Gives the same bits whichever operand is the addend.
void AddBf16(std::span<uint16_t> sum, std::span<const uint16_t> addend);

}  // namespace doppio
