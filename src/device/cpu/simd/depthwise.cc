// Depthwise convolution with one channel in each lane. It does few operations for each byte, so
// plain loops over tables keep up with memory, for any window.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// The links of one position.
struct Links {
  const AxisLinks::Link* first;
  const AxisLinks::Link* last;
};

DOPPIO_INLINE Links LinksOf(const AxisLinks& axis, int64_t position) {
  return {axis.links + axis.starts[position], axis.links + axis.starts[position + 1]};
}

// Calls visit(offset in the source, offset in the filters).
template <typename Visit>
DOPPIO_INLINE void ForEachTap(Links rows, Links columns, Visit visit) {
  for (const AxisLinks::Link* i = rows.first; i != rows.last; ++i) {
    for (const AxisLinks::Link* j = columns.first; j != columns.last; ++j) {
      visit(i->source + j->source, i->tap + j->tap);
    }
  }
}

DOPPIO_INLINE void Prefetch(const Element* first, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / int64_t{sizeof(Element)}) {
    __builtin_prefetch(first + i, 0, 2);
  }
}

// Calls visit(image of the source, pixel of the result, its links along both axes). Meanwhile it
// fetches the next row of the result and as much of the source, since the hardware does not follow
// the many short streams of a window.
template <typename Visit>
DOPPIO_INLINE void ForEachPixel(const Depthwise& d, int64_t begin, int64_t end, const void* source,
                                Rows result, Visit visit) {
  const int64_t width = d.columns.positions;
  const int64_t share = d.source_image_step / (d.rows.positions * width);
  for (int64_t row = begin; row < end; ++row) {
    const Element* image = Elements(source) + row / d.rows.positions * d.source_image_step;
    const Element* upcoming = image + (row % d.rows.positions + 2) * width * share;
    const Links rows = LinksOf(d.rows, row % d.rows.positions);
    for (int64_t column = 0; column < width; ++column) {
      Prefetch(upcoming + column * share, Min(share, 4 * d.channels));
      Prefetch(Elements(result.data) + ((row + 1) * width + column) * result.step, d.channels);
      visit(image, row * width + column, rows, LinksOf(d.columns, column));
    }
  }
}

void Convolve(const Depthwise& d, int64_t begin, int64_t end, const void* source,
              const float* filters, const Epilogue& how, Rows result) {
  const Epilogue epilogue = how;
  ForEachPixel(
      d, begin, end, source, result,
      [&](const Element* image, int64_t pixel, Links rows, Links columns) {
        ForEachGroup(d.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
          constexpr int kVectors = decltype(group)::kCount;
          Vec sums[kVectors] = {};
          ForEachTap(rows, columns, [&](int64_t from, int64_t tap) DOPPIO_INLINE_LAMBDA {
            DOPPIO_UNROLL
            for (int v = 0; v < kVectors; ++v) {
              const int64_t c = channel + v * kLanes;
              sums[v] += lanes.Load(image + from + c) * lanes.Load(filters + tap + c);
            }
          });
          DOPPIO_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const int64_t c = channel + v * kLanes;
            const int64_t at = pixel * result.step + c;
            lanes.Store(Elements(result.data) + at, Finish(sums[v], epilogue, c, at, lanes));
          }
        });
      });
}

void AddFilterGradients(const Depthwise& d, int64_t begin, int64_t end, const void* x, Rows dy,
                        float* sums) {
  ForEachPixel(
      d, begin, end, x, dy, [&](const Element* image, int64_t pixel, Links rows, Links columns) {
        ForEachGroup(d.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
          constexpr int kVectors = decltype(group)::kCount;
          Vec gradients[kVectors];
          DOPPIO_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            gradients[v] = lanes.Load(Elements(dy.data) + pixel * dy.step + channel + v * kLanes);
          }
          ForEachTap(rows, columns, [&](int64_t from, int64_t tap) DOPPIO_INLINE_LAMBDA {
            DOPPIO_UNROLL
            for (int v = 0; v < kVectors; ++v) {
              const int64_t c = channel + v * kLanes;
              lanes.Store(sums + tap + c,
                          lanes.Load(sums + tap + c) + lanes.Load(image + from + c) * gradients[v]);
            }
          });
        });
      });
}

}  // namespace

const DepthwiseKernels kDepthwise = {Convolve, AddFilterGradients};

}  // namespace doppio::simd::DOPPIO_ISA
