// The matrix product under our direct convolutions.
// Layout:   A is read one word at a time through tables, so it needs no packing and may be
//           transposed. A panel of B is read in vectors, and stays near while rows of A pass by.
// Blocking: with 16 registers a tile is 6 x 2 or 4 x 3 vectors: 12 sums, which cover the latency of
//           two FMA units, and the rest for B and a broadcast. With 32 it is 6 x 4 or 8 x 3.
//           Taller tiles would run out of registers for the rows of A.
// Order:    each element is summed in rising depth, so the blocking cannot change the result.

#include "device/cpu/simd/lookahead.h"
#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;
constexpr int kShortTile = 4;

constexpr int TileRows(int vectors) {
  if (kRegisters == 32) return vectors == 4 ? 6 : 8;
  return vectors == 3 ? 4 : 10 - 2 * vectors;
}

int64_t PanelWidth(int64_t columns) {
  const int64_t vectors = (columns + kLanes - 1) / kLanes;
  if (vectors <= kMaxVectors) return vectors * kLanes;
  constexpr int kUsual = kRegisters == 32 ? 4 : 2;
  return (vectors % kUsual != 0 && vectors % 3 == 0 ? 3 : kUsual) * kLanes;
}

// One panel of a Product.
struct Panel {
  const float* b;
  int64_t column;  // The panel's first column.
  int64_t columns;
  int64_t c_offset;
};

// The sums of a tile, of which the first `rows` rows and part of the last vector may exist.
template <int Height, int Vectors, typename Out, typename LastLanes>
struct Tile {
  Vec sums[Height][Vectors];
  const int64_t* c_rows;
  int64_t rows;
  LastLanes last;

  // Calls visit(sum, its column, its offset, Whole or Part).
  template <typename Visit>
  DOPPIO_INLINE void ForEach(Visit visit) {
    DOPPIO_UNROLL
    for (int i = 0; i < Height; ++i) {
      if (i >= rows) break;
      const int64_t row = c_rows[i];
      DOPPIO_UNROLL
      for (int j = 0; j < Vectors - 1; ++j)
        visit(sums[i][j], j * kLanes, row + j * kLanes, Whole{});
      constexpr int kLast = Vectors - 1;
      visit(sums[i][kLast], kLast * kLanes, row + kLast * kLanes, last);
    }
  }

  DOPPIO_INLINE void Prefetch(const void* matrix, int64_t offset) const {
    for (int64_t i = 0; i < rows; ++i) {
      DOPPIO_UNROLL
      for (int64_t j = 0; j < Vectors * kLanes; j += kLineBytes / int64_t{sizeof(Out)}) {
        __builtin_prefetch(static_cast<const Out*>(matrix) + offset + c_rows[i] + j);
      }
    }
  }

  DOPPIO_INLINE void Multiply(const Product& p, const int64_t* a_rows, const float* b) {
    const Element* a[Height];
    // Rows past the end repeat the last one, and are not stored.
    DOPPIO_UNROLL
    for (int i = 0; i < Height; ++i) a[i] = Elements(p.a) + a_rows[Min(i, rows - 1)];
    Fetch fetch = NextFetch(p.lookahead, p.runs * p.run_words);
    const int64_t a_step = p.a_step;
    const int64_t b_step = p.b_depth_step;
    for (int64_t run = 0; run < p.runs; ++run) {
      int64_t k = p.a_runs[run];
      const int64_t end = k + p.run_words * a_step;
      do {
        __builtin_prefetch(fetch.next, 0, 2);
        fetch.next += fetch.step;
        Vec b_row[Vectors];
        DOPPIO_UNROLL
        for (int j = 0; j < Vectors; ++j) b_row[j] = Whole::Load(b + j * kLanes);
        DOPPIO_UNROLL
        for (int i = 0; i < Height; ++i) {
          float word = 0;
          __builtin_memcpy(&word, a[i] + k, sizeof(word));
          const Vec a_value = Splat(word);
          DOPPIO_UNROLL
          for (int j = 0; j < Vectors; ++j) sums[i][j] = AddProduct(sums[i][j], a_value, b_row[j]);
        }
        b += b_step;
        k += a_step;
      } while (k != end);
    }
  }

  // Tests each part of the epilogue once for the tile, not once for each vector.
  DOPPIO_INLINE void Store(const Product& p, const Panel& panel) {
    if (const float* bias = p.epilogue.bias) {
      if (const float* gain = p.epilogue.gain) {
        ForEach([&](Vec& sum, int64_t column, int64_t, auto lanes)
                    DOPPIO_INLINE_LAMBDA { sum *= lanes.Load(gain + panel.column + column); });
      }
      ForEach([&](Vec& sum, int64_t column, int64_t, auto lanes)
                  DOPPIO_INLINE_LAMBDA { sum += lanes.Load(bias + panel.column + column); });
    }
    if (p.epilogue.addend != nullptr) {
      ForEach([addend = static_cast<const Out*>(p.epilogue.addend) + panel.c_offset](
                  Vec& sum, int64_t, int64_t at, auto lanes)
                  DOPPIO_INLINE_LAMBDA { sum += lanes.Load(addend + at); });
    }
    if (p.epilogue.gate != nullptr) {
      ForEach([gate = static_cast<const Out*>(p.epilogue.gate) + panel.c_offset](
                  Vec& sum, int64_t, int64_t at, auto lanes)
                  DOPPIO_INLINE_LAMBDA { sum = lanes.Load(gate + at) > 0 ? sum : Vec{}; });
    }
    if (p.epilogue.relu) {
      ForEach([](Vec& sum, int64_t, int64_t, auto) DOPPIO_INLINE_LAMBDA { sum = Relu(sum); });
    }
    ForEach([c = static_cast<Out*>(p.c) + panel.c_offset](Vec& sum, int64_t, int64_t at, auto lanes)
                DOPPIO_INLINE_LAMBDA { lanes.Store(c + at, sum); });
  }
};

template <int Height, int Vectors, typename Out, typename LastLanes>
[[gnu::noinline]] void MultiplyRows(const Product& p, const Panel& panel, int64_t row, int64_t end,
                                    LastLanes last) {
  for (; row < end; row += Height) {
    Tile<Height, Vectors, Out, LastLanes> tile{{}, p.c_rows + row, Min(Height, end - row), last};
    if (p.c_is_cold) {
      tile.Prefetch(p.c, panel.c_offset);
      if (p.epilogue.addend != nullptr && p.epilogue.addend != p.c) {
        tile.Prefetch(p.epilogue.addend, panel.c_offset);
      }
      if (p.epilogue.gate != nullptr) tile.Prefetch(p.epilogue.gate, panel.c_offset);
    }
    tile.Multiply(p, p.a_rows + row, panel.b);
    tile.Store(p, panel);
  }
}

template <int Vectors, typename Out, typename LastLanes>
void MultiplyPanel(const Product& p, const Panel& panel, LastLanes last) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes) {
      MultiplyPanel<Vectors - 1, Out>(p, panel, last);
      return;
    }
  }
  constexpr int kHeight = TileRows(Vectors);
  // Short tiles at the end fit the usual channel counts exactly: 16 = 6+6+4, 32 = 4*6 + 4+4.
  int64_t left = p.rows % kHeight;
  if (left > kShortTile) left = 0;
  if (kHeight == 6 && (left == 1 || left == 2) && p.rows > kHeight) left += kHeight;
  MultiplyRows<kHeight, Vectors, Out>(p, panel, 0, p.rows - left, last);
  if (left > 0) MultiplyRows<kShortTile, Vectors, Out>(p, panel, p.rows - left, p.rows, last);
}

template <typename Out>
void Multiply(const Product& p) {
  Panel panel{p.b, 0, 0, 0};
  for (; panel.column < p.columns; panel.column += p.panel_width) {
    panel.columns = Min(p.panel_width, p.columns - panel.column);
    if (panel.columns % kLanes == 0) {
      MultiplyPanel<kMaxVectors, Out>(p, panel, Whole{});
    } else {
      MultiplyPanel<kMaxVectors, Out>(p, panel, Part(panel.columns % kLanes));
    }
    panel.b += p.b_panel_step;
    panel.c_offset += p.c_panel_step;
  }
}

// One panel at a time, so that it stays near while the rows of A pick from it.
void MultiplySparse(const SparseProduct& product) {
  const SparseProduct p = product;
  constexpr int64_t kWidth = kSparseVectors * kLanes;
  const int64_t pace = p.lookahead != nullptr ? p.lookahead->pace : 0;
  for (int64_t column = 0; column < p.columns; column += kWidth) {
    const float* panel = p.b + column / kWidth * p.b_panel_step;
    const int64_t columns = Min(kWidth, p.columns - column);
    for (int64_t row = 0; row < p.rows; ++row) {
      FetchAtOnce(p.lookahead, pace);
      float* c = p.c + row * p.c_step + column;
      Vec sums[kSparseVectors] = {};
      const SparseProduct::Term* end = p.terms + p.starts[row + 1];
      for (const SparseProduct::Term* term = p.terms + p.starts[row]; term < end; ++term) {
        const float* b = panel + term->b_row;
        const Vec value = Splat(term->value);
        DOPPIO_UNROLL
        for (int j = 0; j < kSparseVectors; ++j) sums[j] += value * Whole::Load(b + j * kLanes);
      }
      const auto store = [&](int j, auto lanes) DOPPIO_INLINE_LAMBDA {
        lanes.Store(c + j * kLanes, p.adds ? sums[j] + lanes.Load(c + j * kLanes) : sums[j]);
      };
      DOPPIO_UNROLL
      for (int j = 0; j < kSparseVectors; ++j) {
        if ((j + 1) * kLanes <= columns) {
          store(j, Whole{});
        } else if (j * kLanes < columns) {
          store(j, Part(columns - j * kLanes));
        }
      }
    }
  }
}

int64_t Spin(int64_t rounds) {
  constexpr int kChains = 12;
  // Volatile, or the compiler would know the results, or see that none is used.
  volatile float unknown = 0;
  Vec sums[kChains];
  DOPPIO_UNROLL
  for (Vec& sum : sums) sum = Splat(unknown);
  const Vec factor = Splat(unknown);
  for (int64_t round = 0; round < rounds; ++round) {
    DOPPIO_UNROLL
    for (Vec& sum : sums) sum = AddProduct(sum, sum, factor);
  }
  DOPPIO_UNROLL
  for (const Vec& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) unknown = sum[lane];
  }
  return rounds * kChains * kLanes * kWordElements;
}

}  // namespace

const GemmKernels kGemm = {PanelWidth,     Multiply<Element>, Multiply<float>,
                           MultiplySparse, MultiplyPoints,    Spin};

}  // namespace doppio::simd::DOPPIO_ISA
