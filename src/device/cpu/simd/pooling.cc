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

  DOPPIO_INLINE int64_t skipped() const { return begin - start; }
  DOPPIO_INLINE int64_t count() const { return end - begin; }
};

DOPPIO_INLINE Span SpanOf(const WindowAxis& axis, int64_t extent, int64_t output) {
  const int64_t start = output * axis.stride - axis.pad;
  return {start, Max(start, 0), Min(start + axis.size, extent)};
}

// An average may count the padding, but never what overhangs it.
DOPPIO_INLINE int64_t DivisorOf(const Sweep& s, const WindowAxis& axis, int64_t extent,
                                int64_t start) {
  const int64_t border = s.counts_padding ? axis.pad : 0;
  return Max(Min(start + axis.size, extent + border) - Max(start, -border), 1);
}

// A window that lies within the image. Its size is known to the compiler, which unrolls its loops.
template <int Size>
struct InnerSpan {
  int64_t begin;

  static constexpr int64_t skipped() { return 0; }
  static constexpr int64_t count() { return Size; }
};

// Calls visit(the first pixel of x, pixel of y, rows, columns) for each window of those output
// rows.
template <int Size, typename Visit>
DOPPIO_INLINE void ForEachWindow(const Sweep& s, int64_t begin, int64_t end, Rows x, Visit visit) {
  for (int64_t row = begin; row < end; ++row) {
    const Span rows = SpanOf(s.window.rows, s.height, row % s.out_height);
    const Element* first =
        Elements(x.data) + (row / s.out_height * s.height + rows.begin) * s.width * x.step;
    for (int64_t column = 0; column < s.out_width; ++column) {
      const Span columns = SpanOf(s.window.columns, s.width, column);
      const Element* corner = first + columns.begin * x.step;
      const int64_t out = row * s.out_width + column;
      if (Size > 0 && rows.count() == Size && columns.count() == Size) {
        visit(corner, out, InnerSpan<Size>{rows.begin}, InnerSpan<Size>{columns.begin});
      } else {
        visit(corner, out, rows, columns);
      }
    }
  }
}

// Size is that of a square window, or 0 for any.
template <int Size>
void MaxRows(Sweep s, int64_t begin, int64_t end, Rows x, bool relu, Rows y, uint8_t* winners) {
  const int64_t across = Size > 0 ? Size : s.window.columns.size;
  ForEachWindow<Size>(
      s, begin, end, x,
      [&](const Element* corner, int64_t out, auto rows, auto columns) DOPPIO_INLINE_LAMBDA {
        const bool empty = rows.count() <= 0 || columns.count() <= 0;
        const auto tap_of = [&](int64_t i) {
          return static_cast<int32_t>((rows.skipped() + i) * across + columns.skipped());
        };
        ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
          constexpr int kVectors = decltype(group)::kCount;
          Vec best[kVectors];
          IntVec winner[kVectors];
          DOPPIO_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            best[v] = Splat(empty ? 0 : -__FLT_MAX__);
            winner[v] = IntVec{} + tap_of(0);
          }
          for (int64_t i = 0; i < rows.count(); ++i) {
            const Element* pixel = corner + i * s.width * x.step + channel;
            IntVec tap = IntVec{} + tap_of(i);
            for (int64_t j = 0; j < columns.count(); ++j, pixel += x.step, tap += 1) {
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

template <int Size>
void AverageRows(Sweep s, int64_t begin, int64_t end, Rows x, bool relu, Rows y) {
  ForEachWindow<Size>(
      s, begin, end, x,
      [&](const Element* corner, int64_t out, auto rows, auto columns) DOPPIO_INLINE_LAMBDA {
        const float share =
            1 / static_cast<float>(
                    DivisorOf(s, s.window.rows, s.height, rows.begin - rows.skipped()) *
                    DivisorOf(s, s.window.columns, s.width, columns.begin - columns.skipped()));
        ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
          constexpr int kVectors = decltype(group)::kCount;
          Vec sums[kVectors] = {};
          for (int64_t i = 0; i < rows.count(); ++i) {
            for (int64_t j = 0; j < columns.count(); ++j) {
              const Element* pixel = corner + (i * s.width + j) * x.step + channel;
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

DOPPIO_INLINE bool IsSquare(const Window& window, int64_t size) {
  return window.rows.size == size && window.columns.size == size;
}

void MaxPool(const Sweep& s, int64_t begin, int64_t end, Rows x, bool relu, Rows y,
             uint8_t* winners) {
  const auto rows = IsSquare(s.window, 2)   ? MaxRows<2>
                    : IsSquare(s.window, 3) ? MaxRows<3>
                                            : MaxRows<0>;
  rows(s, begin, end, x, relu, y, winners);
}

void AveragePool(const Sweep& s, int64_t begin, int64_t end, Rows x, bool relu, Rows y) {
  const auto rows = IsSquare(s.window, 2)   ? AverageRows<2>
                    : IsSquare(s.window, 3) ? AverageRows<3>
                                            : AverageRows<0>;
  rows(s, begin, end, x, relu, y);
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
        const float share = 1 / static_cast<float>(DivisorOf(s, s.window.rows, s.height, top) *
                                                   DivisorOf(s, s.window.columns, s.width, left));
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

// One of the rows of windows that cover a row of dx.
struct WindowRow {
  const Element* dy;
  const uint8_t* winners;
  int32_t first_tap;  // The tap of that row's first pixel in a window.
  float share;
};

// Slides along a row of dx with the sums of one window's columns in registers, so that each value
// of dy is loaded once for the row. `at` is the offset of the row's first vector.
template <bool IsMax, int Size, int Stride, int Vectors, typename Lanes>
DOPPIO_INLINE void SlideAlongRow(const Sweep& s, const WindowRow* rows, int64_t count,
                                 int64_t dy_step, int64_t channel, Lanes lanes,
                                 const Epilogue& epilogue, Element* dx, int64_t at) {
  Vec sums[Size][Vectors] = {};
  for (int64_t j = 0, left = -s.window.columns.pad; left < s.width; ++j, left += Stride) {
    const float share =
        IsMax ? 1 : 1 / static_cast<float>(DivisorOf(s, s.window.columns, s.width, left));
    for (int64_t i = 0; i < count && j < s.out_width; ++i) {
      DOPPIO_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vec value = lanes.Load(rows[i].dy + j * dy_step + channel + v * kLanes);
        IntVec tap{};
        if constexpr (IsMax) {
          tap = lanes.LoadBytes(rows[i].winners + j * s.channels + channel + v * kLanes) -
                rows[i].first_tap;
        }
        DOPPIO_UNROLL
        for (int k = 0; k < Size; ++k) {
          if constexpr (IsMax) {
            sums[k][v] = tap == k ? sums[k][v] + value : sums[k][v];
          } else {
            sums[k][v] += rows[i].share * share * value;
          }
        }
      }
    }
    DOPPIO_UNROLL
    for (int k = 0; k < Size; ++k) {
      const bool is_done = k < Stride && left + k >= 0 && left + k < s.width;
      DOPPIO_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const int64_t offset = at + (left + k) * s.channels + v * kLanes;
        if (is_done) {
          lanes.Store(dx + offset,
                      Finish(sums[k][v], epilogue, channel + v * kLanes, offset, lanes));
        }
        sums[k][v] = k + Stride < Size ? sums[(k + Stride) % Size][v] : Vec{};
      }
    }
  }
}

// GradientRows for a window of Size columns and at most as many rows.
template <bool IsMax, int Size, int Stride>
void SlidingGradientRows(Sweep s, int64_t begin, int64_t end, Rows dy, const uint8_t* winners,
                         Epilogue epilogue, void* dx) {
  int64_t image = begin / s.height;
  Cover cover{begin % s.height, 0, 0};
  for (int64_t row = begin; row < end; ++row, ++cover.position) {
    if (cover.position == s.height) {
      cover = {};
      ++image;
    }
    cover.MoveTo(cover.position, s.window.rows, s.out_height);
    WindowRow rows[Size];
    for (int64_t i = cover.begin; i < cover.end; ++i) {
      const int64_t top = i * s.window.rows.stride - s.window.rows.pad;
      const int64_t pixel = (image * s.out_height + i) * s.out_width;
      rows[i - cover.begin] = {Elements(dy.data) + pixel * dy.step,
                               IsMax ? winners + pixel * s.channels : nullptr,
                               static_cast<int32_t>((cover.position - top) * Size),
                               1 / static_cast<float>(DivisorOf(s, s.window.rows, s.height, top))};
    }
    ForEachGroup(s.channels, [&](int64_t channel, auto lanes, auto group) DOPPIO_INLINE_LAMBDA {
      SlideAlongRow<IsMax, Size, Stride, decltype(group)::kCount>(
          s, rows, cover.end - cover.begin, dy.step, channel, lanes, epilogue, Elements(dx),
          row * s.width * s.channels + channel);
    });
  }
}

// Nearly all nets have one of three windows.
template <bool IsMax>
auto GradientFor(const Sweep& s) {
  const WindowAxis& axis = s.window.columns;
  // With few registers, wide images with overlapping windows are faster a pixel at a time.
  const bool is_too_wide = kRegisters == 16 && axis.size > axis.stride && s.channels > 4 * kLanes;
  if (s.window.rows.size <= axis.size && !is_too_wide) {
    if (axis.size == 2 && axis.stride == 2) return SlidingGradientRows<IsMax, 2, 2>;
    if (axis.size == 3 && axis.stride == 2) return SlidingGradientRows<IsMax, 3, 2>;
    if (axis.size == 3 && axis.stride == 1) return SlidingGradientRows<IsMax, 3, 1>;
  }
  return GradientRows<IsMax>;
}

void Gradient(const Sweep& s, int64_t begin, int64_t end, Rows dy, const uint8_t* winners,
              const Epilogue& epilogue, void* dx) {
  const auto rows = winners != nullptr ? GradientFor<true>(s) : GradientFor<false>(s);
  rows(s, begin, end, dy, winners, epilogue, dx);
}

}  // namespace

const PoolKernels kPool = {MaxPool, AveragePool, Gradient};

}  // namespace doppio::simd::DOPPIO_ISA
