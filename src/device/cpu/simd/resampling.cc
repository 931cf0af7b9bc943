// Resampling with one channel in each lane. Each pixel gathers from its taps, also in the gradient,
// so it is stored once, and rows can go to any thread.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

DOPPIO_INLINE void ResamplePixel(const Resampling& how, int64_t row, int64_t column,
                                 const Element* image, int64_t step, Element* pixel) {
  const int64_t first_row = how.rows.starts[row];
  const int64_t end_row = how.rows.starts[row + 1];
  const int64_t first_column = how.columns.starts[column];
  const int64_t end_column = how.columns.starts[column + 1];
  const Vec start = Splat(first_row == end_row || first_column == end_column ? how.constant : 0);
  ForEachGroup(how.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
    constexpr int kVectors = decltype(group)::kCount;
    Vec sums[kVectors];
    DOPPIO_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[v] = start;
    for (int64_t i = first_row; i < end_row; ++i) {
      const Element* line = image + how.rows.sources[i] * how.width * step + channel;
      for (int64_t j = first_column; j < end_column; ++j) {
        const float weight = how.rows.weights[i] * how.columns.weights[j];
        const Element* source = line + how.columns.sources[j] * step;
        DOPPIO_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[v] += weight * lanes.Load(source + v * kLanes);
      }
    }
    DOPPIO_UNROLL
    for (int v = 0; v < kVectors; ++v) lanes.Store(pixel + channel + v * kLanes, sums[v]);
  });
}

void ResampleRows(const Resampling& resampling, int64_t begin, int64_t end, Rows x, Rows y) {
  const Resampling how = resampling;  // No store can change a copy, so it stays in registers.
  for (int64_t row = begin; row < end; ++row) {
    const Element* image =
        Elements(x.data) + row / how.out_height * how.height * how.width * x.step;
    const int64_t row_in_image = row % how.out_height;
    for (int64_t column = 0; column < how.out_width; ++column) {
      ResamplePixel(how, row_in_image, column, image, x.step,
                    Elements(y.data) + (row * how.out_width + column) * y.step);
    }
  }
}

}  // namespace

const ResampleKernels kResample = {ResampleRows};

}  // namespace doppio::simd::DOPPIO_ISA
