// The matrix product under all our convolutions.
// Layout:   A is read one float at a time through two strides, so it needs no packing and may be
//           transposed. A panel of B is read in vectors, and stays in L1 while rows of A pass by.
// Blocking: with 16 registers a tile is 6 x 2 or 4 x 3 vectors: 12 sums, which cover the latency of
//           two FMA units, and the rest for B and a broadcast. With 32 it is 6 x 4 or 8 x 3.
//           Taller tiles would run out of registers for the rows of A.
// Order:    each element is summed in rising depth, so the blocking cannot change the result.

#include "device/cpu/simd/table.h"
#include "device/cpu/simd/vec.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;
constexpr int kShortTile = 4;
constexpr int64_t kLineFloats = 16;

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
  int64_t column;  // Its first.
  int64_t columns;
  int64_t c_offset;
};

// Spreads the fetching of Product::upcoming evenly over the tiles.
struct Lookahead {
  const float* next;
  int64_t remaining;
  int64_t per_tile;

  DOPPIO_INLINE void Advance() {
    for (const int64_t stop = Max(remaining - per_tile, 0); remaining > stop;) {
      __builtin_prefetch(next, 0, 2);
      next += kLineFloats;
      remaining -= kLineFloats;
    }
  }
};

template <int Rows, int Vectors>
DOPPIO_INLINE void FetchTile(const float* tile, int64_t row_step) {
  DOPPIO_UNROLL
  for (int i = 0; i < Rows; ++i) {
    DOPPIO_UNROLL
    for (int j = 0; j < Vectors * kLanes; j += kLineFloats) {
      __builtin_prefetch(tile + i * row_step + j);
    }
  }
}

// The sums of a tile, of which the first `rows` rows and part of the last vector may exist.
template <int Rows, int Vectors, typename LastLanes>
struct Tile {
  Vec (&sums)[Rows][Vectors];
  int64_t rows;
  int64_t row_step;
  LastLanes last;

  // Calls visit(sum, its column, its offset, Whole or Part).
  template <typename Visit>
  DOPPIO_INLINE void ForEach(Visit visit) const {
    DOPPIO_UNROLL
    for (int i = 0; i < Rows; ++i) {
      if (i >= rows) break;
      DOPPIO_UNROLL
      for (int j = 0; j < Vectors - 1; ++j) {
        visit(sums[i][j], j * kLanes, i * row_step + j * kLanes, Whole{});
      }
      constexpr int kLast = Vectors - 1;
      visit(sums[i][kLast], kLast * kLanes, i * row_step + kLast * kLanes, last);
    }
  }

  // Tests each part of the epilogue once for the tile, not once for each vector.
  DOPPIO_INLINE void Store(const Product& p, int64_t first_column, int64_t offset) const {
    if (const float* bias = p.epilogue.bias) {
      ForEach([&](Vec& sum, int64_t column, int64_t, auto lanes)
                  DOPPIO_INLINE_LAMBDA { sum += lanes.Load(bias + first_column + column); });
    }
    if (const float* addend = p.epilogue.addend) {
      ForEach([&](Vec& sum, int64_t, int64_t at, auto lanes)
                  DOPPIO_INLINE_LAMBDA { sum += lanes.Load(addend + offset + at); });
    }
    if (const float* gate = p.epilogue.gate) {
      ForEach([&](Vec& sum, int64_t, int64_t at, auto lanes)
                  DOPPIO_INLINE_LAMBDA { sum = lanes.Load(gate + offset + at) > 0 ? sum : Vec{}; });
    }
    if (p.epilogue.relu) {
      ForEach([](Vec& sum, int64_t, int64_t, auto) DOPPIO_INLINE_LAMBDA { sum = Relu(sum); });
    }
    ForEach([c = p.c + offset](Vec& sum, int64_t, int64_t at, auto lanes)
                DOPPIO_INLINE_LAMBDA { lanes.Store(c + at, sum); });
  }
};

template <int Rows, int Vectors, bool Ragged>
[[gnu::noinline]] void MultiplyTile(const Product& p, const Panel& panel, int64_t row,
                                    int64_t rows) {
  const int64_t offset = panel.c_offset + row * p.c_row_step;
  if (p.c_is_cold) {
    FetchTile<Rows, Vectors>(p.c + offset, p.c_row_step);
    if (p.epilogue.addend != nullptr && p.epilogue.addend != p.c) {
      FetchTile<Rows, Vectors>(p.epilogue.addend + offset, p.c_row_step);
    }
    if (p.epilogue.gate != nullptr)
      FetchTile<Rows, Vectors>(p.epilogue.gate + offset, p.c_row_step);
  }

  const float* a[Rows];
  a[0] = p.a + row * p.a_row_step;
  // Rows past the end repeat the last one, and are not stored.
  DOPPIO_UNROLL
  for (int i = 1; i < Rows; ++i) a[i] = a[i - 1] + (i < rows ? p.a_row_step : 0);

  Vec sums[Rows][Vectors] = {};
  const int64_t a_step = p.a_depth_step;
  const int64_t b_step = p.b_depth_step;
  const int64_t end = p.depth * a_step;
  const float* b = panel.b;
  int64_t k = 0;
  do {
    Vec b_row[Vectors];
    DOPPIO_UNROLL
    for (int j = 0; j < Vectors; ++j) b_row[j] = Whole::Load(b + j * kLanes);
    DOPPIO_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec a_value = Splat(a[i][k]);
      DOPPIO_UNROLL
      for (int j = 0; j < Vectors; ++j) sums[i][j] += a_value * b_row[j];
    }
    b += b_step;
    k += a_step;
  } while (k != end);

  if constexpr (Ragged) {
    const Part last(panel.columns - (Vectors - 1) * kLanes);
    Tile<Rows, Vectors, Part>{sums, rows, p.c_row_step, last}.Store(p, panel.column, offset);
  } else {
    Tile<Rows, Vectors, Whole>{sums, rows, p.c_row_step, {}}.Store(p, panel.column, offset);
  }
}

// Ragged: the panel ends within a vector.
template <int Vectors, bool Ragged>
void MultiplyPanel(const Product& p, const Panel& panel, Lookahead& lookahead) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * kLanes) {
      MultiplyPanel<Vectors - 1, Ragged>(p, panel, lookahead);
      return;
    }
  }
  constexpr int kRows = TileRows(Vectors);
  for (int64_t row = 0; row < p.rows;) {
    lookahead.Advance();
    // Short tiles at the end fit the usual channel counts exactly: 16 = 6+6+4, 32 = 4*6 + 4+4.
    const int64_t left = p.rows - row;
    if (left <= kShortTile || (kRows == 6 && (left == 7 || left == 8))) {
      MultiplyTile<kShortTile, Vectors, Ragged>(p, panel, row, Min(left, kShortTile));
      row += kShortTile;
    } else {
      MultiplyTile<kRows, Vectors, Ragged>(p, panel, row, Min(left, kRows));
      row += kRows;
    }
  }
}

void Multiply(const Product& p) {
  Lookahead lookahead{p.upcoming, p.upcoming_count, 0};
  if (p.upcoming_count > 0) {
    const int64_t tiles = (p.columns + p.panel_width - 1) / p.panel_width * ((p.rows + 5) / 6);
    lookahead.per_tile = p.upcoming_count / tiles + 1;
  }
  Panel panel{p.b, 0, 0, 0};
  for (; panel.column < p.columns; panel.column += p.panel_width) {
    panel.columns = Min(p.panel_width, p.columns - panel.column);
    if (panel.columns % kLanes == 0) {
      MultiplyPanel<kMaxVectors, false>(p, panel, lookahead);
    } else {
      MultiplyPanel<kMaxVectors, true>(p, panel, lookahead);
    }
    panel.b += p.b_panel_step;
    panel.c_offset += p.c_panel_step;
  }
}

void PackPanels(const float* source, int64_t row_step, int64_t rows, int64_t columns, int64_t width,
                float* panels) {
  // A few rows at a time: reads run along the source, and writes fill runs of lines in each panel.
  constexpr int64_t kRowsAtOnce = 4;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    for (int64_t column = 0; column < columns; column += width) {
      for (int64_t row = first; row < Min(first + kRowsAtOnce, rows); ++row) {
        ForEachVector(Min(width, columns - column), [&](int64_t j, auto lanes) {
          Whole::Store(panels + column * rows + row * width + j,
                       lanes.Load(source + row * row_step + column + j));
        });
      }
    }
  }
}

}  // namespace

const GemmKernels kGemm = {PanelWidth, Multiply, PackPanels};

}  // namespace doppio::simd::DOPPIO_ISA
