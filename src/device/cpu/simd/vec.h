#pragma once

#include <cstdint>

#if defined(__AVX2__)
#include <immintrin.h>
#endif

#define DOPPIO_INLINE [[gnu::always_inline]] inline
#define DOPPIO_INLINE_LAMBDA __attribute__((always_inline))
// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define DOPPIO_UNROLL _Pragma("GCC unroll 16")

// The vector type of the instruction set that is being compiled. Its intrinsics stay in this file.
namespace doppio::simd::DOPPIO_ISA {

inline constexpr int kLanes = DOPPIO_LANES;
#if defined(__aarch64__)
inline constexpr int kRegisters = 32;
#else
inline constexpr int kRegisters = kLanes == 16 ? 32 : 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using IntVec = int32_t __attribute__((vector_size(4 * kLanes)));

DOPPIO_INLINE int64_t Min(int64_t a, int64_t b) { return a < b ? a : b; }
DOPPIO_INLINE int64_t Max(int64_t a, int64_t b) { return a > b ? a : b; }

DOPPIO_INLINE Vec Splat(float value) { return value - Vec{}; }
// A NaN stays one, so that divergence is seen.
DOPPIO_INLINE Vec Relu(Vec x) { return x < 0 ? Vec{} : x; }

DOPPIO_INLINE Vec Sqrt(Vec x) {
#if defined(__AVX512F__)
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  return _mm256_sqrt_ps(x);
#else
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_sqrtf(x[i]);
  return x;
#endif
}

// Access to whole vectors.
struct Whole {
  DOPPIO_INLINE static Vec Load(const float* source) {
    Vec value;
    __builtin_memcpy(&value, source, sizeof(value));
    return value;
  }
  DOPPIO_INLINE static void Store(float* target, Vec value) {
    // Unlike memcpy, this tells the compiler that only floats change.
    using Unaligned = float __attribute__((vector_size(4 * kLanes), aligned(4)));
    *reinterpret_cast<Unaligned*>(target) = value;
  }

  DOPPIO_INLINE static IntVec LoadBytes(const uint8_t* source) {
#if defined(__AVX512F__)
    return reinterpret_cast<IntVec>(_mm512_maskz_cvtepu8_epi32(0xffff, _mm_loadu_epi8(source)));
#elif defined(__AVX2__)
    return reinterpret_cast<IntVec>(_mm256_cvtepu8_epi32(_mm_loadu_si64(source)));
#else
    IntVec value;
    for (int i = 0; i < kLanes; ++i) value[i] = source[i];
    return value;
#endif
  }
  DOPPIO_INLINE static void StoreBytes(uint8_t* target, IntVec value) {
    using Bytes = uint8_t __attribute__((vector_size(kLanes)));
    const Bytes bytes = __builtin_convertvector(value, Bytes);
    __builtin_memcpy(target, &bytes, sizeof(bytes));
  }
};

// Access to the first lanes only; the others load as zeros.
class Part {
 public:
  DOPPIO_INLINE explicit Part(int64_t lanes) : lanes_(static_cast<int>(lanes)) {}

#if defined(__AVX512F__)
  DOPPIO_INLINE Vec Load(const float* source) const {
    return _mm512_maskz_loadu_ps(Mask(), source);
  }
  DOPPIO_INLINE void Store(float* target, Vec value) const {
    _mm512_mask_storeu_ps(target, Mask(), value);
  }
#elif defined(__AVX2__)
  DOPPIO_INLINE Vec Load(const float* source) const { return _mm256_maskload_ps(source, Mask()); }
  DOPPIO_INLINE void Store(float* target, Vec value) const {
    _mm256_maskstore_ps(target, Mask(), value);
  }
#else
  Vec Load(const float* source) const {
    Vec value{};
    for (int i = 0; i < lanes_; ++i) value[i] = source[i];
    return value;
  }
  void Store(float* target, Vec value) const {
    for (int i = 0; i < lanes_; ++i) target[i] = value[i];
  }
#endif

  DOPPIO_INLINE IntVec LoadBytes(const uint8_t* source) const {
    IntVec value{};
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes - 1; ++i) {
      if (i < lanes_) value[i] = source[i];
    }
    return value;
  }
  DOPPIO_INLINE void StoreBytes(uint8_t* target, IntVec value) const {
    DOPPIO_UNROLL
    for (int i = 0; i < kLanes - 1; ++i) {
      if (i < lanes_) target[i] = static_cast<uint8_t>(value[i]);
    }
  }

 private:
#if defined(__AVX512F__)
  DOPPIO_INLINE __mmask16 Mask() const { return static_cast<__mmask16>((1U << lanes_) - 1); }
#elif defined(__AVX2__)
  DOPPIO_INLINE __m256i Mask() const {
    return reinterpret_cast<__m256i>(IntVec{0, 1, 2, 3, 4, 5, 6, 7} < lanes_);
  }
#endif

  int lanes_;
};

// Calls body(offset, Whole or Part) for each vector of `count` floats.
template <typename Body>
DOPPIO_INLINE void ForEachVector(int64_t count, Body body) {
  int64_t offset = 0;
  for (; offset + kLanes <= count; offset += kLanes) body(offset, Whole{});
  if (offset < count) body(offset, Part(count - offset));
}

}  // namespace doppio::simd::DOPPIO_ISA
