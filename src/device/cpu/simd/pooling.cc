// Pooling with one channel in each lane. The gradient gathers from the windows that cover a pixel,
// so each pixel is stored once, epilogue included, and rows can go to any thread.

#include "device/cpu/simd/epilogue.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

// One window along one axis.
struct Span {
  int64_t start;  // It may lie in the padding.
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

// Calls visit(image of x, pixel of y, rows, columns) for each window of those output rows.
template <typename Visit>
DOPPIO_INLINE void ForEachWindow(const Sweep& s, int64_t begin, int64_t end, Rows x, Visit visit) {
  for (int64_t row = begin; row < end; ++row) {
    const Element* image = Elements(x.data) + row / s.out_height * s.height * s.width * x.step;
    const Span rows = SpanOf(s.window.rows, s.height, row % s.out_height);
    for (int64_t column = 0; column < s.out_width; ++column) {
      visit(image, row * s.out_width + column, rows, SpanOf(s.window.columns, s.width, column));
    }
  }
}

void MaxPool(const Sweep& sweep, int64_t begin, int64_t end, Rows x, bool relu, Rows y,
             uint8_t* winners) {
  const Sweep s = sweep;
  ForEachWindow(s, begin, end, x, [&](const Element* image, int64_t out, Span rows, Span columns) {
    const bool empty = rows.begin >= rows.end || columns.begin >= columns.end;
    const auto tap_of = [&](int64_t i, int64_t j) {
      return static_cast<int32_t>((i - rows.start) * s.window.columns.size + j - columns.start);
    };
    ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
      constexpr int kVectors = decltype(group)::kCount;
      Vec best[kVectors];
      IntVec winner[kVectors];
      DOPPIO_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        best[v] = Splat(empty ? 0 : -__FLT_MAX__);
        winner[v] = IntVec{} + tap_of(rows.begin, columns.begin);
      }
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        const Element* pixel = image + (i * s.width + columns.begin) * x.step + channel;
        IntVec tap = IntVec{} + tap_of(i, columns.begin);
        for (int64_t j = columns.begin; j < columns.end; ++j, pixel += x.step, tap += 1) {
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
        const int64_t at = channel + v * kLanes;
        lanes.Store(Elements(y.data) + out * y.step + at, relu ? Relu(best[v]) : best[v]);
        if (winners != nullptr) lanes.StoreBytes(winners + out * s.channels + at, winner[v]);
      }
    });
  });
}

void AveragePool(const Sweep& sweep, int64_t begin, int64_t end, Rows x, bool relu, Rows y) {
  const Sweep s = sweep;
  ForEachWindow(s, begin, end, x, [&](const Element* image, int64_t out, Span rows, Span columns) {
    const float share = 1 / static_cast<float>(DivisorOf(s.window.rows, s.height, rows.start) *
                                               DivisorOf(s.window.columns, s.width, columns.start));
    ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
      constexpr int kVectors = decltype(group)::kCount;
      Vec sums[kVectors] = {};
      for (int64_t i = rows.begin; i < rows.end; ++i) {
        for (int64_t j = columns.begin; j < columns.end; ++j) {
          const Element* pixel = image + (i * s.width + j) * x.step + channel;
          DOPPIO_UNROLL
          for (int v = 0; v < kVectors; ++v) sums[v] += lanes.Load(pixel + v * kLanes);
        }
      }
      DOPPIO_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        lanes.Store(Elements(y.data) + out * y.step + channel + v * kLanes,
                    (relu ? Relu(sums[v]) : sums[v]) * share);
      }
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

// `first` is the first pixel of the image in dy.
template <bool IsMax, int Vectors, typename Lanes>
DOPPIO_INLINE void GatherGradient(const Sweep& s, const Cover& rows, const Cover& columns, Rows dy,
                                  const uint8_t* winners, int64_t first, int64_t channel,
                                  Lanes lanes, Vec (&sums)[Vectors]) {
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    const int64_t top = i * s.window.rows.stride - s.window.rows.pad;
    for (int64_t j = columns.begin; j < columns.end; ++j) {
      const int64_t left = j * s.window.columns.stride - s.window.columns.pad;
      const int64_t pixel = first + i * s.out_width + j;
      const Element* from = Elements(dy.data) + pixel * dy.step + channel;
      if constexpr (IsMax) {
        const auto tap = static_cast<int32_t>((rows.position - top) * s.window.columns.size +
                                              columns.position - left);
        DOPPIO_UNROLL
        for (int v = 0; v < Vectors; ++v) {
          const Vec value = lanes.Load(from + v * kLanes);
          const IntVec winner =
              lanes.LoadBytes(winners + pixel * s.channels + channel + v * kLanes);
          sums[v] = winner == tap ? sums[v] + value : sums[v];
        }
      } else {
        const float share = 1 / static_cast<float>(DivisorOf(s.window.rows, s.height, top) *
                                                   DivisorOf(s.window.columns, s.width, left));
        DOPPIO_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[v] += share * lanes.Load(from + v * kLanes);
      }
    }
  }
}

template <bool IsMax>
void GradientRows(Sweep s, int64_t begin, int64_t end, Rows dy, const uint8_t* winners,
                  Epilogue epilogue, void* dx) {
  for (int64_t row = begin; row < end; ++row) {
    const int64_t image = row / s.height * s.out_height * s.out_width;
    Cover rows{};
    rows.MoveTo(row % s.height, s.window.rows, s.out_height);
    Cover columns{};
    for (int64_t column = 0; column < s.width; ++column) {
      columns.MoveTo(column, s.window.columns, s.out_width);
      ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
        constexpr int kVectors = decltype(group)::kCount;
        Vec sums[kVectors] = {};
        GatherGradient<IsMax>(s, rows, columns, dy, winners, image, channel, lanes, sums);
        DOPPIO_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const int64_t at = (row * s.width + column) * s.channels + channel + v * kLanes;
          lanes.Store(Elements(dx) + at,
                      Finish(sums[v], epilogue, channel + v * kLanes, at, lanes));
        }
      });
    }
  }
}

void Gradient(const Sweep& s, int64_t begin, int64_t end, Rows dy, const uint8_t* winners,
              const Epilogue& epilogue, void* dx) {
  const auto rows = winners != nullptr ? GradientRows<true> : GradientRows<false>;
  rows(s, begin, end, dy, winners, epilogue, dx);
}

}  // namespace

const PoolKernels kPool = {MaxPool, AveragePool, Gradient};

}  // namespace doppio::simd::DOPPIO_ISA
