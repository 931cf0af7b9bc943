#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace doppio {

// The types in which files hold arrays of little-endian numbers.
enum class NumberType { kFloat16, kBfloat16, kFloat32, kFloat64, kInt8, kUint8, kInt32, kInt64 };

size_t BytesPerNumber(NumberType type);

// Converts the whole numbers that `bytes` holds. Real is float or double.
template <typename Real>
std::vector<Real> DecodeNumbers(NumberType type, std::string_view bytes);

}  // namespace doppio
