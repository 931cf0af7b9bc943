#include "format/io/raw_numbers.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

namespace doppio {
namespace {

float HalfToFloat(uint16_t half) {
  const int exponent = (half >> 10) & 0x1F;
  const auto fraction = static_cast<float>(half & 0x3FF);
  float magnitude = std::ldexp(exponent == 0 ? 2 * fraction : 1024 + fraction, exponent - 25);
  if (exponent == 0x1F) magnitude = fraction == 0 ? INFINITY : NAN;
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

float Bfloat16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

template <typename Real, typename Stored, typename Convert = std::identity>
std::vector<Real> Unpack(std::string_view bytes, Convert convert = {}) {
  std::vector<Real> values(bytes.size() / sizeof(Stored));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored value{};
    std::memcpy(&value, bytes.data() + i * sizeof(Stored), sizeof(Stored));
    values[i] = static_cast<Real>(convert(value));
  }
  return values;
}

}  // namespace

size_t BytesPerNumber(NumberType type) {
  using enum NumberType;
  if (type == kInt8 || type == kUint8) return 1;
  if (type == kFloat16 || type == kBfloat16) return 2;
  return type == kFloat32 || type == kInt32 ? 4 : 8;
}

template <typename Real>
std::vector<Real> DecodeNumbers(NumberType type, std::string_view bytes) {
  switch (type) {
    case NumberType::kFloat16:
      return Unpack<Real, uint16_t>(bytes, HalfToFloat);
    case NumberType::kBfloat16:
      return Unpack<Real, uint16_t>(bytes, Bfloat16ToFloat);
    case NumberType::kFloat32:
      return Unpack<Real, float>(bytes);
    case NumberType::kFloat64:
      return Unpack<Real, double>(bytes);
    case NumberType::kInt8:
      return Unpack<Real, int8_t>(bytes);
    case NumberType::kUint8:
      return Unpack<Real, uint8_t>(bytes);
    case NumberType::kInt32:
      return Unpack<Real, int32_t>(bytes);
    case NumberType::kInt64:
      break;
  }
  return Unpack<Real, int64_t>(bytes);
}

template std::vector<float> DecodeNumbers(NumberType type, std::string_view bytes);
template std::vector<double> DecodeNumbers(NumberType type, std::string_view bytes);

}  // namespace doppio
