#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

void Gate(int64_t count, const void* x, const void* gate, float slope, void* y) {
  ForEachVector(count, [&](int64_t i, auto lanes) {
    const Vec value = lanes.Load(Elements(x) + i);
    lanes.Store(Elements(y) + i, lanes.Load(Elements(gate) + i) > 0 ? value : value * slope);
  });
}

void Combine(int64_t count, const void* a, float a_scale, const void* b, float b_scale, bool relu,
             void* y) {
  ForEachVector(count, [&](int64_t i, auto lanes) {
    Vec value = a_scale * lanes.Load(Elements(a) + i);
    if (b != nullptr) value += b_scale * lanes.Load(Elements(b) + i);
    lanes.Store(Elements(y) + i, relu ? Relu(value) : value);
  });
}

void MultiplyElements(int64_t count, const void* a, const void* b, void* y) {
  ForEachVector(count, [&](int64_t i, auto lanes) {
    lanes.Store(Elements(y) + i, lanes.Load(Elements(a) + i) * lanes.Load(Elements(b) + i));
  });
}

void Affine(int64_t count, const void* x, float scale, float shift, void* y) {
  ForEachVector(count, [&](int64_t i, auto lanes) {
    lanes.Store(Elements(y) + i, lanes.Load(Elements(x) + i) * scale + shift);
  });
}

double Dot(int64_t count, const void* a, const void* b) {
  constexpr int64_t kBlock = int64_t{64} * kLanes;  // Sums of more terms are in doubles.
  double total = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    Vec sum{};
    ForEachVector(Min(kBlock, count - first), [&](int64_t i, auto lanes) {
      const Vec term = lanes.Load(Elements(a) + first + i);
      sum += b != nullptr ? term * lanes.Load(Elements(b) + first + i) : term;
    });
    total += SumOfLanes(sum);
  }
  return total;
}

}  // namespace

const ElementwiseKernels kElementwise = {Gate, Combine, MultiplyElements, Affine, Dot};

}  // namespace doppio::simd::DOPPIO_ISA
