#include "comm/reduce/terms.h"

#include <functional>

#include "comm/compress/bf16_sum.h"

namespace doppio {
namespace {

template <typename T, typename Operation>
void Combine(std::span<std::byte> into, const std::byte* other) {
  auto* to = reinterpret_cast<T*>(into.data());
  const auto* from = reinterpret_cast<const T*>(other);
  const size_t count = into.size() / sizeof(T);
#pragma omp simd
  for (size_t i = 0; i < count; ++i) to[i] = Operation()(to[i], from[i]);
}

void CombineBf16(std::span<std::byte> into, const std::byte* other) {
  const size_t count = into.size() / sizeof(uint16_t);
  AddBf16({reinterpret_cast<uint16_t*>(into.data()), count},
          {reinterpret_cast<const uint16_t*>(other), count});
}

}  // namespace

Terms Terms::ToAdd(std::span<float> values) {
  return {std::as_writable_bytes(values), Combine<float, std::plus<>>};
}

Terms Terms::ToAdd(std::span<double> values) {
  return {std::as_writable_bytes(values), Combine<double, std::plus<>>};
}

Terms Terms::ToAddAsBf16(std::span<uint16_t> values) {
  return {std::as_writable_bytes(values), CombineBf16};
}

Terms Terms::ToOr(std::span<uint64_t> values) {
  return {std::as_writable_bytes(values), Combine<uint64_t, std::bit_or<>>};
}

}  // namespace doppio
