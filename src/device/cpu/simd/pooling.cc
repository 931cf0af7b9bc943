// Pooling with one channel in each lane. The gradient gathers from the windows that cover a pixel,
// so each pixel is stored once, epilogue included, and rows can go to any thread.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// One window along one axis.
struct Span {
  int64_t start;  // Perhaps in the padding.
  int64_t begin;  // [begin, end) is in the image.
  int64_t end;
};

DOPPIO_INLINE Span SpanOf(const WindowAxis& axis, int64_t extent, int64_t output) {
  const int64_t start = output * axis.stride - axis.pad;
  return {start, Max(start, 0), Min(start + axis.size, extent)};
}

// An average counts the padding, but not what overhangs it.
DOPPIO_INLINE int64_t DivisorOf(const WindowAxis& axis, int64_t extent, int64_t start) {
  return Max(Min(axis.size, extent + axis.pad - start), 1);
}

// Calls visit(image of x, offset in y, rows, columns) for each window of those output rows.
template <typename Visit>
DOPPIO_INLINE void ForEachWindow(const Sweep& s, int64_t begin, int64_t end, const float* x,
                                 Visit visit) {
  for (int64_t row = begin; row < end; ++row) {
    const float* image = x + row / s.out_height * s.height * s.width * s.channels;
    const Span rows = SpanOf(s.window.rows, s.height, row % s.out_height);
    for (int64_t column = 0; column < s.out_width; ++column) {
      visit(image, (row * s.out_width + column) * s.channels, rows,
            SpanOf(s.window.columns, s.width, column));
    }
  }
}

// Calls body(channel, lanes, Group<n>) for groups of n vectors. Several vectors at once share the
// loops over a window, and overlap each other's latency.
template <int Vectors>
struct Group {
  static constexpr int kVectors = Vectors;
};
template <typename Body>
DOPPIO_INLINE void ForEachGroup(int64_t channels, Body body) {
  int64_t done = 0;
  for (; done + 4 * kLanes <= channels; done += 4 * kLanes) body(done, Whole{}, Group<4>{});
  if (done + 2 * kLanes <= channels) {
    body(done, Whole{}, Group<2>{});
    done += 2 * kLanes;
  }
  ForEachVector(channels - done, [&](int64_t channel, auto lanes) DOPPIO_INLINE_LAMBDA {
    body(done + channel, lanes, Group<1>{});
  });
}

void MaxPool(const Sweep& sweep, int64_t begin, int64_t end, const float* x, float* y,
             uint8_t* winners) {
  const Sweep s = sweep;
  ForEachWindow(s, begin, end, x, [&](const float* image, int64_t out, Span rows, Span columns) {
    const bool empty = rows.begin >= rows.end || columns.begin >= columns.end;
    const auto tap_of = [&](int64_t i, int64_t j) {
      return static_cast<int32_t>((i - rows.start) * s.window.columns.size + j - columns.start);
    };
    ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
      constexpr int kVectors = decltype(group)::kVectors;
      Vec best[kVectors];
      IntVec winner[kVectors];
      DOPPIO_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        best[v] = Splat(empty ? 0 : -__FLT_MAX__);
        winner[v] = IntVec{} + tap_of(rows.begin, columns.begin);
      }
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const float* pixel = image + (i * s.width + columns.begin) * s.channels + channel;
        IntVec tap = IntVec{} + tap_of(i, columns.begin);
        for (int64_t j = columns.begin; j < columns.end; ++j, pixel += s.channels, tap += 1) {
          DOPPIO_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            const Vec value = lanes.Load(pixel + v * kLanes);
            winner[v] = value > best[v] ? tap : winner[v];
            best[v] = value > best[v] ? value : best[v];
          }
        }
      }
      DOPPIO_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        lanes.Store(y + out + channel + v * kLanes, best[v]);
        if (winners != nullptr) lanes.StoreBytes(winners + out + channel + v * kLanes, winner[v]);
      }
    });
  });
}

void AveragePool(const Sweep& sweep, int64_t begin, int64_t end, const float* x, float* y) {
  const Sweep s = sweep;
  ForEachWindow(s, begin, end, x, [&](const float* image, int64_t out, Span rows, Span columns) {
    const float share = 1 / static_cast<float>(DivisorOf(s.window.rows, s.height, rows.start) *
                                               DivisorOf(s.window.columns, s.width, columns.start));
    ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
      constexpr int kVectors = decltype(group)::kVectors;
      Vec sums[kVectors] = {};
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        for (int64_t j = columns.begin; j < columns.end; ++j) {
          const float* pixel = image + (i * s.width + j) * s.channels + channel;
          DOPPIO_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[v] += lanes.Load(pixel + v * kLanes);
        }
      }
      DOPPIO_UNROLL
      for (int v = 0; v < kVectors; ++v)
        lanes.Store(y + out + channel + v * kLanes, sums[v] * share);
    });
  });
}

// The windows [begin, end) along one axis that cover `position`.
struct Cover {
  int64_t position;
  int64_t begin;
  int64_t end;

  // Positions may only rise; this spares two divisions for each pixel.
  DOPPIO_INLINE void MoveTo(int64_t next, const WindowAxis& axis, int64_t outputs) {
    position = next;
    while (begin * axis.stride - axis.pad + axis.size <= position) ++begin;
    while (end < outputs && end * axis.stride - axis.pad <= position) ++end;
  }
};

// `first` is the offset of the pixel's image in dy, at the group's first channel.
template <bool IsMax, int Vectors, typename Lanes>
DOPPIO_INLINE void GatherGradient(const Sweep& s, const Cover& rows, const Cover& columns,
                                  const float* dy, const uint8_t* winners, int64_t first,
                                  Lanes lanes, Vec (&sums)[Vectors]) {
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    const int64_t top = i * s.window.rows.stride - s.window.rows.pad;
    for (int64_t j = columns.begin; j < columns.end; ++j) {
      const int64_t left = j * s.window.columns.stride - s.window.columns.pad;
      const int64_t at = first + (i * s.out_width + j) * s.channels;
      if constexpr (IsMax) {
        const auto tap = static_cast<int32_t>((rows.position - top) * s.window.columns.size +
                                              columns.position - left);
        DOPPIO_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec value = lanes.Load(dy + at + v * kLanes);
          sums[v] += lanes.LoadBytes(winners + at + v * kLanes) == tap ? value : Vec{};
        }
      } else {
        const float share = 1 / static_cast<float>(DivisorOf(s.window.rows, s.height, top) *
                                                   DivisorOf(s.window.columns, s.width, left));
        DOPPIO_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v] += share * lanes.Load(dy + at + v * kLanes);
      }
    }
  }
}

template <bool IsMax>
void GradientRows(Sweep s, int64_t begin, int64_t end, const float* dy, const uint8_t* winners,
                  Epilogue epilogue, float* dx) {
  for (int64_t row = begin; row < end; ++row) {
    const int64_t image = row / s.height * s.out_height * s.out_width * s.channels;
    Cover rows{};
    rows.MoveTo(row % s.height, s.window.rows, s.out_height);
    Cover columns{};
    for (int64_t column = 0; column < s.width; ++column) {
      columns.MoveTo(column, s.window.columns, s.out_width);
      ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
        constexpr int kVectors = decltype(group)::kVectors;
        Vec sums[kVectors] = {};
        GatherGradient<IsMax>(s, rows, columns, dy, winners, image + channel, lanes, sums);
        DOPPIO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int64_t at = (row * s.width + column) * s.channels + channel + v * kLanes;
          lanes.Store(dx + at, Finish(sums[v], epilogue, channel + v * kLanes, at, lanes));
        }
      });
    }
  }
}

void Gradient(const Sweep& s, int64_t begin, int64_t end, const float* dy, const uint8_t* winners,
              const Epilogue& epilogue, float* dx) {
  const auto rows = winners != nullptr ? GradientRows<true> : GradientRows<false>;
  rows(s, begin, end, dy, winners, epilogue, dx);
}

}  // namespace

const PoolKernels kPool = {MaxPool, AveragePool, Gradient};

}  // namespace doppio::simd::DOPPIO_ISA
