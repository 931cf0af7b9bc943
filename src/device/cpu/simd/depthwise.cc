// Depthwise convolution with one channel in each lane.
// Blocking: the usual windows take 8 pixels of a row at once, so that each input is loaded once for
//           all taps of a row. With 5 taps that makes 14 of AVX2's 16 registers. The channels are
//           the inner loop, so memory is read nearly in order.
// Any other window goes pixel by pixel, through tables.

#include "device/cpu/simd/depthwise_3x3.h"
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

void ConvolvePixels(const Depthwise& d, int64_t begin, int64_t end, const void* source,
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

void AddFilterGradientsOfPixels(const Depthwise& d, int64_t begin, int64_t end, const void* x,
                                Rows dy, float* sums) {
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

constexpr int kBlock = 8;

// The pixels [first, first + kBlock) of one row of the result, some of which may not exist.
template <int Taps, int Stride, bool Transposed>
struct Block {
  const Depthwise& d;
  int64_t first;

  // A transposed block starts where its first pixel takes the first tap.
  DOPPIO_INLINE static int64_t FirstOf(const Depthwise& d) {
    return Transposed ? -(d.across.pad % Stride) : 0;
  }

  // Calls visit(pixel of the block, its number in the row) for those that exist.
  template <typename Visit>
  DOPPIO_INLINE void ForEachPixel(Visit visit) const {
    DOPPIO_UNROLL
    for (int p = 0; p < kBlock; ++p) {
      if (first + p >= 0 && first + p < d.columns.positions) visit(p, first + p);
    }
  }

  // Loads each input in a row of the source once, and calls visit(it, pixel of the block, tap).
  template <typename Lanes, typename Visit>
  DOPPIO_INLINE void ForEachTerm(const Element* row, Lanes lanes, Visit visit) const {
    constexpr int kBegin = Transposed ? -((Taps - 1) / Stride) : 0;
    constexpr int kEnd = Transposed ? (kBlock - 1) / Stride + 1 : (kBlock - 1) * Stride + Taps;
    const int64_t origin =
        Transposed ? (first + d.across.pad) / Stride : first * Stride - d.across.pad;
    DOPPIO_UNROLL
    for (int j = kBegin; j < kEnd; ++j) {
      if (origin + j < 0 || origin + j >= d.source_width) continue;
      const Vec input = lanes.Load(row + (origin + j) * d.source_step);
      DOPPIO_UNROLL
      for (int tap = 0; tap < Taps; ++tap) {
        const int p = Transposed ? j * Stride + tap : (j - tap) / Stride;
        if (p >= 0 && p < kBlock && (Transposed || p * Stride + tap == j)) visit(input, p, tap);
      }
    }
  }
};

// Calls visit(block, image of the source, row of the result, its links, channel, lanes), and
// fetches ahead as ForEachPixel does.
template <typename Blocks, typename Visit>
DOPPIO_INLINE void ForEachBlock(const Depthwise& d, int64_t begin, int64_t end, const void* source,
                                Rows result, Visit visit) {
  const int64_t width = d.columns.positions;
  const int64_t share = d.source_image_step / (d.rows.positions * width);
  const int64_t lines = Max(Min((share + d.channels / 2) / d.channels, 4), 1);
  for (int64_t row = begin; row < end; ++row) {
    const Element* image = Elements(source) + row / d.rows.positions * d.source_image_step;
    const Element* upcoming = image + (row % d.rows.positions + 2) * width * share;
    const Element* next_result = Elements(result.data) + (row + 1) * width * result.step;
    const Links links = LinksOf(d.rows, row % d.rows.positions);
    for (int64_t first = Blocks::FirstOf(d); first < width; first += kBlock) {
      ForEachVector(d.channels, [&](int64_t channel, auto lanes) DOPPIO_INLINE_LAMBDA {
        const int64_t done = channel * Min(kBlock, width - first);
        const int64_t count = kLanes * Min(kBlock, width - first);
        Prefetch(upcoming + first * share + done * lines, count * lines);
        if (result.step == d.channels) Prefetch(next_result + first * result.step + done, count);
        visit(Blocks{d, first}, image, row, links, channel, lanes);
      });
    }
  }
}

template <int Taps, int Stride, bool Transposed>
[[gnu::noinline]] void ConvolveBlocks(const Depthwise d, int64_t begin, int64_t end,
                                      const void* source, const float* filters,
                                      const Epilogue epilogue, Rows result) {
  ForEachBlock<Block<Taps, Stride, Transposed>>(
      d, begin, end, source, result,
      [&](auto block, const Element* image, int64_t row, Links links, int64_t channel,
          auto lanes) DOPPIO_INLINE_LAMBDA {
        Vec sums[kBlock] = {};
        for (const AxisLinks::Link* link = links.first; link != links.last; ++link) {
          Vec weights[Taps];
          DOPPIO_UNROLL
          for (int tap = 0; tap < Taps; ++tap) {
            weights[tap] = lanes.Load(filters + link->tap + tap * d.tap_step + channel);
          }
          block.ForEachTerm(image + link->source + channel, lanes,
                            [&](Vec input, int p, int tap)
                                DOPPIO_INLINE_LAMBDA { sums[p] += input * weights[tap]; });
        }
        block.ForEachPixel([&](int p, int64_t column) DOPPIO_INLINE_LAMBDA {
          const int64_t at = (row * d.columns.positions + column) * result.step + channel;
          lanes.Store(Elements(result.data) + at, Finish(sums[p], epilogue, channel, at, lanes));
        });
      });
}

template <int Taps, int Stride>
[[gnu::noinline]] void AddFilterGradientsOfBlocks(const Depthwise d, int64_t begin, int64_t end,
                                                  const void* x, Rows dy, float* sums) {
  ForEachBlock<Block<Taps, Stride, false>>(
      d, begin, end, x, dy,
      [&](auto block, const Element* image, int64_t row, Links links, int64_t channel, auto lanes)
          DOPPIO_INLINE_LAMBDA {
            Vec gradients[kBlock] = {};
            block.ForEachPixel([&](int p, int64_t column) DOPPIO_INLINE_LAMBDA {
              const int64_t pixel = row * d.columns.positions + column;
              gradients[p] = lanes.Load(Elements(dy.data) + pixel * dy.step + channel);
            });
            for (const AxisLinks::Link* link = links.first; link != links.last; ++link) {
              Vec terms[Taps] = {};
              block.ForEachTerm(image + link->source + channel, lanes,
                                [&](Vec input, int p, int tap)
                                    DOPPIO_INLINE_LAMBDA { terms[tap] += input * gradients[p]; });
              DOPPIO_UNROLL
              for (int tap = 0; tap < Taps; ++tap) {
                float* sum = sums + link->tap + tap * d.tap_step + channel;
                lanes.Store(sum, lanes.Load(sum) + terms[tap]);
              }
            }
          });
}

template <int Size, int Step>
struct KnownWindow {
  static constexpr int kTaps = Size;
  static constexpr int kStride = Step;
};

// Calls body(KnownWindow) and returns true, if the window is one that has blocks.
template <typename Body>
DOPPIO_INLINE bool IfUsual(const WindowAxis& axis, Body body) {
  const auto take = [&]<int Size, int Step>(KnownWindow<Size, Step> window) {
    if (axis.size != Size || axis.stride != Step || axis.dilation != 1) return false;
    body(window);
    return true;
  };
  return take(KnownWindow<3, 2>{}) || take(KnownWindow<5, 1>{}) || take(KnownWindow<5, 2>{});
}

DOPPIO_INLINE bool Is3x3(const Depthwise& d) {
  const auto is_dense = [](const WindowAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  return is_dense(d.down) && is_dense(d.across);
}

void Convolve(const Depthwise& d, int64_t begin, int64_t end, const void* source,
              const float* filters, const Epilogue& epilogue, Rows result) {
  if (Is3x3(d)) {
    Convolve3x3(d, begin, end, source, filters, epilogue, result);
    return;
  }
  const bool is_usual = IfUsual(d.across, [&]<typename Known>(Known /*window*/) {
    (d.is_transposed ? ConvolveBlocks<Known::kTaps, Known::kStride, true>
                     : ConvolveBlocks<Known::kTaps, Known::kStride, false>)(d, begin, end, source,
                                                                            filters, epilogue,
                                                                            result);
  });
  if (!is_usual) ConvolvePixels(d, begin, end, source, filters, epilogue, result);
}

void AddFilterGradients(const Depthwise& d, int64_t begin, int64_t end, const void* x, Rows dy,
                        float* sums) {
  if (Is3x3(d)) {
    AddFilterGradients3x3(d, begin, end, x, dy, sums);
    return;
  }
  const bool is_usual = IfUsual(d.across, [&]<typename Known>(Known /*window*/) {
    AddFilterGradientsOfBlocks<Known::kTaps, Known::kStride>(d, begin, end, x, dy, sums);
  });
  if (!is_usual) AddFilterGradientsOfPixels(d, begin, end, x, dy, sums);
}

}  // namespace

const DepthwiseKernels kDepthwise = {Convolve, AddFilterGradients};

}  // namespace doppio::simd::DOPPIO_ISA
