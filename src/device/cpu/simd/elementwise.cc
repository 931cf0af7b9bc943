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

double SumOfSquares(int64_t count, const float* x) {
  // Floats within a block, for speed; doubles between blocks, for accuracy.
  constexpr int kChains = 4;
  constexpr int64_t kBlock = 64 * kChains * kLanes;
  double total = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    const int64_t end = Min(begin + kBlock, count);
    Vec sums[kChains] = {};
    int64_t i = begin;
    for (; i + kChains * kLanes <= end; i += kChains * kLanes) {
      DOPPIO_UNROLL
      for (int chain = 0; chain < kChains; ++chain) {
        const Vec value = Whole::Load(x + i + chain * kLanes);
        sums[chain] += value * value;
      }
    }
    ForEachVector(end - i, [&](int64_t j, auto lanes) {
      const Vec value = lanes.Load(x + i + j);
      sums[0] += value * value;
    });
    const Vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int lane = 0; lane < kLanes; ++lane) total += sum[lane];
  }
  return total;
}

}  // namespace

const ElementwiseKernels kElementwise = {Gate, Combine, SumOfSquares};

}  // namespace doppio::simd::DOPPIO_ISA
