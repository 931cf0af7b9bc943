// Copies that change the order or the type of values.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

template <typename Loads, typename Stores>
DOPPIO_INLINE void TransposeBlock(const Transposition& t, const float* source, int64_t row,
                                  Loads loads, float* target, int64_t column, Stores stores) {
  Vec block[kLanes];
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    const int64_t from = Min(row + i, t.rows - 1);
    block[i] = loads.Load(source + column +
                          (t.source_rows != nullptr ? t.source_rows[from] : from * t.source_step));
  }
  Transpose(block);
  DOPPIO_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    const int64_t to = column + i;
    if (to >= t.columns) break;
    stores.Store(target + row + (t.target_rows != nullptr ? t.target_rows[to] : to * t.target_step),
                 block[i]);
  }
}

void TransposeMatrix(const Transposition& how, const float* source, float* target) {
  const Transposition t = how;
  ForEachVector(t.rows, [&](int64_t row, auto stores) {
    ForEachVector(t.columns, [&](int64_t column, auto loads) {
      TransposeBlock(t, source, row, loads, target, column, stores);
    });
  });
}

template <typename From, typename To>
void Convert(int64_t rows, int64_t columns, Rows source, Rows target) {
  if (source.step == columns && target.step == columns) {
    columns *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; ++row) {
    const From* from = static_cast<const From*>(source.data) + row * source.step;
    To* to = static_cast<To*>(target.data) + row * target.step;
    ForEachVector(columns, [&](int64_t i, auto lanes)
                               DOPPIO_INLINE_LAMBDA { lanes.Store(to + i, lanes.Load(from + i)); });
  }
}

template <typename From>
void Pair(int64_t rows, int64_t columns, Rows first, const void* second, Rows words) {
  if (first.step == columns && words.step == columns) {
    columns *= rows;
    rows = 1;
  }
  for (int64_t row = 0; row < rows; ++row) {
    float* to = static_cast<float*>(words.data) + row * words.step;
    ForEachVector(columns, [&](int64_t i, auto lanes) DOPPIO_INLINE_LAMBDA {
      const auto load = [&](const void* matrix) DOPPIO_INLINE_LAMBDA {
        if (matrix == nullptr) return Vec{};
        return lanes.Load(static_cast<const From*>(matrix) + row * first.step + i);
      };
      Whole::Store(to + i, Words(load(first.data), load(second)));
    });
  }
}

}  // namespace

const PackingKernels kPacking = {TransposeMatrix,         Convert<Element, Element>,
                                 Convert<Element, float>, Convert<float, Element>,
                                 Pair<Element>,           Pair<float>};

}  // namespace doppio::simd::DOPPIO_ISA
