// The products between the points of Winograd convolution.
// Layout:   all three matrices are dense rows. While one point is multiplied, the filters of the
//           next are fetched, since those of a wide layer do not fit in L2.
// Blocking: as in gemm.cc. A product that is one vector wide is bound by its loads, and takes the
//           tallest tile.
// Order:    each element is summed in rising depth, so the blocking cannot change the result.

#include "device/cpu/simd/lookahead.h"
#include "device/cpu/simd/table.h"

namespace doppio::simd::DOPPIO_ISA {
namespace {

constexpr int kMaxVectors = kRegisters == 32 ? 4 : 3;

// Only the rows of a transposed A need no register each.
constexpr int TileRows(int vectors, bool transposed) {
  if (kRegisters == 32) return vectors == 4 ? 6 : vectors == 1 && transposed ? 16 : 8;
  return vectors == 3 ? 4 : 10 - 2 * vectors;
}

// Steps in depth for each fetch of a line, which comes about every 256 products.
constexpr int FetchPeriod(int vectors, bool transposed) {
  const int products = TileRows(vectors, transposed) * vectors * kLanes;
  return products >= 256 ? 1 : products >= 128 ? 2 : 4;
}

// One point's operands, and what its tiles fetch.
struct Point {
  const float* a;
  const float* b;
  float* c;
  Fetch filters;
  Fetch tiles;
};

// Multiplies whole tiles from `row` on, as long as they end by `end`. Returns the next row.
template <int Height, int Vectors, bool Transposed>
DOPPIO_INLINE int64_t MultiplyRows(const PointProducts& p, Point& point, int64_t row, int64_t end) {
  constexpr int kPeriod = FetchPeriod(Vectors, Transposed);
  const int64_t a_row_step = Transposed ? 1 : p.a.row_step;
  const int64_t a_depth_step = Transposed ? p.a.row_step : 1;
  const int64_t b_step = p.b.row_step;
  const int64_t c_step = p.c.row_step;
  for (; row + Height <= end; row += Height) {
    Vec sums[Height][Vectors] = {};
    const float* a = point.a + row * a_row_step;
    const float* b = point.b;
    const auto step = [&]() DOPPIO_INLINE_LAMBDA {
      Vec b_row[Vectors];
      DOPPIO_UNROLL
      for (int j = 0; j < Vectors; ++j) b_row[j] = Whole::Load(b + j * kLanes);
      DOPPIO_UNROLL
      for (int i = 0; i < Height; ++i) {
        const Vec a_value = Splat(a[i * a_row_step]);
        DOPPIO_UNROLL
        for (int j = 0; j < Vectors; ++j) sums[i][j] += a_value * b_row[j];
      }
      a += a_depth_step;
      b += b_step;
      // GCC would load for the next step early, and spill a sum to make room.
      __atomic_signal_fence(__ATOMIC_SEQ_CST);
    };
    Fetch filters = point.filters;
    Fetch tiles = point.tiles;
    int64_t left = p.depth;
    for (; left >= kPeriod; left -= kPeriod) {
      __builtin_prefetch(tiles.next, 0, 2);
      tiles.next += tiles.step;
      __builtin_prefetch(filters.next, 0, 2);
      filters.next += filters.step;
      DOPPIO_UNROLL
      for (int k = 0; k < kPeriod; ++k) step();
    }
    _Pragma("GCC unroll 1") for (; left > 0; --left) step();
    point.filters.next = filters.next;
    point.tiles.next = tiles.next;

    const auto for_each_sum = [&](auto visit) DOPPIO_INLINE_LAMBDA {
      float* c = point.c + row * c_step;
      DOPPIO_UNROLL
      for (int i = 0; i < Height; ++i, c += c_step) {
        DOPPIO_UNROLL
        for (int j = 0; j < Vectors; ++j) visit(sums[i][j], c + j * kLanes);
      }
    };
    if (p.adds)
      for_each_sum([](Vec& sum, float* c) DOPPIO_INLINE_LAMBDA { sum += Whole::Load(c); });
    for_each_sum([](Vec& sum, float* c) DOPPIO_INLINE_LAMBDA { Whole::Store(c, sum); });
  }
  return row;
}

template <int Vectors, bool Transposed>
[[gnu::noinline]] void MultiplyAll(const PointProducts& products) {
  if constexpr (Vectors > 1) {
    if (products.columns < Vectors * kLanes) return MultiplyAll<Vectors - 1, Transposed>(products);
  }
  const PointProducts p = products;
  constexpr int kHeight = TileRows(Vectors, Transposed);
  // Two tiles of 4 rows are faster than one of 6 and one of 2.
  const int64_t tall_end = kHeight == 6 && p.rows % 6 == 2 ? p.rows - 8 : p.rows;
  const int64_t fetches =
      Max((p.rows + kHeight - 1) / kHeight * (p.depth / FetchPeriod(Vectors, Transposed)), 1);
  const auto spread = [&](int64_t bytes) {
    return Min((bytes + fetches - 1) / fetches, kLineBytes);
  };
  const PointProducts::Matrices& filters = Transposed ? p.c : p.b;
  const int64_t filter_pace = spread(4 * filters.point_step);
  const int64_t tile_pace = spread(p.lookahead != nullptr ? p.lookahead->pace : 4 * p.a.point_step);
  for (int64_t i = 0; i < p.points; ++i) {
    const auto next_of = [&](const PointProducts::Matrices& matrices, int64_t pace) {
      return Fetch{reinterpret_cast<const char*>(matrices.data +
                                                 Min(i + 1, p.points - 1) * matrices.point_step),
                   pace};
    };
    Point point{p.a.data + i * p.a.point_step, p.b.data + i * p.b.point_step,
                p.c.data + i * p.c.point_step, next_of(filters, filter_pace),
                next_of(p.a, tile_pace)};
    if (Lookahead* ahead = p.lookahead) {
      FetchAtOnce(ahead, ahead->pace - tile_pace * fetches);
      if (ahead->count > 0) {
        point.tiles.next = ahead->ranges[ahead->count - 1].next;
        UseUp(*ahead, tile_pace * fetches);
      }
    }
    int64_t row = MultiplyRows<kHeight, Vectors, Transposed>(p, point, 0, tall_end);
    if constexpr (kHeight > 4) row = MultiplyRows<4, Vectors, Transposed>(p, point, row, p.rows);
    row = MultiplyRows<2, Vectors, Transposed>(p, point, row, p.rows);
    MultiplyRows<1, Vectors, Transposed>(p, point, row, p.rows);
  }
}

}  // namespace

void MultiplyPoints(const PointProducts& products) {
  (products.for_weights ? MultiplyAll<kMaxVectors, true>
                        : MultiplyAll<kMaxVectors, false>)(products);
}

}  // namespace doppio::simd::DOPPIO_ISA
