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

}  // namespace

const ElementwiseKernels kElementwise = {Gate, Combine};

}  // namespace doppio::simd::DOPPIO_ISA
